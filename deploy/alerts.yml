# The thresholds are starting points. After a change: promtool test rules deploy/alerts_test.yml
groups:
  - name: tickwise
    rules:
      - alert: TickwiseDown
        expr: >-
          up{job="tickwise"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the server.

      - alert: TickwiseEngineStalled
        expr: >-
          sum by (instance) (tickwise_requests_in_flight{job="tickwise", state=~"waiting|running|preempted"}) > 0
          and sum by (instance) (rate(tickwise_steps_total{job="tickwise"}[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests are in flight and no step has ended. See /health and /trace.

      - alert: TickwiseFaults
        expr: >-
          sum by (instance) (rate(tickwise_requests_total{job="tickwise", code="UNKNOWN"}[5m]))
          / sum by (instance) (rate(tickwise_requests_total{job="tickwise"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests end in a fault of the server. The log has the cause.

      - alert: TickwiseOverloaded
        expr: >-
          sum by (instance) (rate(tickwise_requests_total{job="tickwise", code=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
          / sum by (instance) (rate(tickwise_requests_total{job="tickwise"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests are turned away or time out. See their verdicts in /requests.

      - alert: TickwiseSlowFirstToken
        expr: >-
          histogram_quantile(0.95,
            sum by (instance, model, le) (rate(tickwise_time_to_first_token_seconds_bucket{job="tickwise"}[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p95 time to the first token is over 10 s. tickwise explain shows where it goes.

      - alert: TickwiseLatencyTargetMissed
        expr: >-
          sum by (instance, model) (rate(tickwise_slo_requests_total{job="tickwise", met="false"}[5m]))
          / sum by (instance, model) (rate(tickwise_slo_requests_total{job="tickwise"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of answers have gaps above --latency-target-ms.

      - alert: TickwiseKvPoolTooSmall
        expr: >-
          sum by (instance, model) (rate(tickwise_recomputed_tokens_total{job="tickwise"}[5m]))
          / sum by (instance, model) (rate(tickwise_generated_tokens_total{job="tickwise"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Preemptions repeat much work. Raise --kv-tokens.

      - alert: TickwiseStepsOverrun
        expr: >-
          sum by (instance) (increase(tickwise_step_overruns_total{job="tickwise"}[15m])) > 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Steps run far past their prediction. Their traces are in --trace-dir.

      - alert: TickwiseSpansDropped
        expr: >-
          sum by (instance) (rate(tickwise_otlp_dropped_spans_total{job="tickwise"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Spans do not reach the OpenTelemetry collector.
