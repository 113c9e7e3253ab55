# Each alert has a case in which it fires, and a near one in which it does not. Samples are a minute apart.
rule_files:
  - alerts.yml

tests:
  - name: TickwiseDown fires
    interval: 1m
    input_series:
      - series: 'up{job="tickwise", instance="a"}'
        values: 1x5 0x35
    alert_rule_test:
      - alertname: TickwiseDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: tickwise}
            exp_annotations:
              summary: Prometheus cannot scrape the server.

  - name: TickwiseDown is silent
    interval: 1m
    input_series:
      - series: 'up{job="tickwise", instance="a"}'
        values: 1x18 0 1x20
    alert_rule_test:
      - alertname: TickwiseDown
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseEngineStalled fires
    interval: 1m
    input_series:
      - series: 'tickwise_requests_in_flight{job="tickwise", instance="a", state="running"}'
        values: 2x40
      - series: 'tickwise_steps_total{job="tickwise", instance="a"}'
        values: 7x40
    alert_rule_test:
      - alertname: TickwiseEngineStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Requests are in flight and no step has ended. See /health and /trace.

  - name: TickwiseEngineStalled is silent
    interval: 1m
    input_series:
      - series: 'tickwise_requests_in_flight{job="tickwise", instance="a", state="running"}'
        values: 0x40
      - series: 'tickwise_steps_total{job="tickwise", instance="a"}'
        values: 7x40
    alert_rule_test:
      - alertname: TickwiseEngineStalled
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseFaults fires
    interval: 1m
    input_series:
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="UNKNOWN"}'
        values: 0+2x40
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="OK"}'
        values: 0+98x40
    alert_rule_test:
      - alertname: TickwiseFaults
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Over 1% of requests end in a fault of the server. The log has the cause.

  - name: TickwiseFaults is silent
    interval: 1m
    input_series:
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="UNKNOWN"}'
        values: 0+1x40
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="INVALID_ARGUMENT"}'
        values: 0+199x40
    alert_rule_test:
      - alertname: TickwiseFaults
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseOverloaded fires
    interval: 1m
    input_series:
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="RESOURCE_EXHAUSTED"}'
        values: 0+3x40
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="DEADLINE_EXCEEDED"}'
        values: 0+3x40
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="OK"}'
        values: 0+94x40
    alert_rule_test:
      - alertname: TickwiseOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Over 5% of requests are turned away or time out. See their verdicts in /requests.

  - name: TickwiseOverloaded is silent
    interval: 1m
    input_series:
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="RESOURCE_EXHAUSTED"}'
        values: 0+4x40
      - series: 'tickwise_requests_total{job="tickwise", instance="a", code="OK"}'
        values: 0+96x40
    alert_rule_test:
      - alertname: TickwiseOverloaded
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseSlowFirstToken fires
    interval: 1m
    input_series:
      - series: 'tickwise_time_to_first_token_seconds_bucket{job="tickwise", instance="a", model="m", le="10"}'
        values: 0+0x40
      - series: 'tickwise_time_to_first_token_seconds_bucket{job="tickwise", instance="a", model="m", le="25"}'
        values: 0+60x40
      - series: 'tickwise_time_to_first_token_seconds_bucket{job="tickwise", instance="a", model="m", le="+Inf"}'
        values: 0+60x40
    alert_rule_test:
      - alertname: TickwiseSlowFirstToken
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: m}
            exp_annotations:
              summary: The p95 time to the first token is over 10 s. tickwise explain shows where it goes.

  - name: TickwiseSlowFirstToken is silent
    interval: 1m
    input_series:
      - series: 'tickwise_time_to_first_token_seconds_bucket{job="tickwise", instance="a", model="m", le="10"}'
        values: 0+60x40
      - series: 'tickwise_time_to_first_token_seconds_bucket{job="tickwise", instance="a", model="m", le="25"}'
        values: 0+60x40
      - series: 'tickwise_time_to_first_token_seconds_bucket{job="tickwise", instance="a", model="m", le="+Inf"}'
        values: 0+60x40
    alert_rule_test:
      - alertname: TickwiseSlowFirstToken
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseLatencyTargetMissed fires
    interval: 1m
    input_series:
      - series: 'tickwise_slo_requests_total{job="tickwise", instance="a", model="m", met="false"}'
        values: 0+2x40
      - series: 'tickwise_slo_requests_total{job="tickwise", instance="a", model="m", met="true"}'
        values: 0+8x40
    alert_rule_test:
      - alertname: TickwiseLatencyTargetMissed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: m}
            exp_annotations:
              summary: Over 10% of answers have gaps above --latency-target-ms.

  - name: TickwiseLatencyTargetMissed is silent
    interval: 1m
    input_series:
      - series: 'tickwise_slo_requests_total{job="tickwise", instance="a", model="m", met="false"}'
        values: 0+1x40
      - series: 'tickwise_slo_requests_total{job="tickwise", instance="a", model="m", met="true"}'
        values: 0+19x40
    alert_rule_test:
      - alertname: TickwiseLatencyTargetMissed
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseKvPoolTooSmall fires
    interval: 1m
    input_series:
      - series: 'tickwise_recomputed_tokens_total{job="tickwise", instance="a", model="m"}'
        values: 0+300x40
      - series: 'tickwise_generated_tokens_total{job="tickwise", instance="a", model="m"}'
        values: 0+1000x40
    alert_rule_test:
      - alertname: TickwiseKvPoolTooSmall
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: m}
            exp_annotations:
              summary: Preemptions repeat much work. Raise --kv-tokens.

  - name: TickwiseKvPoolTooSmall is silent
    interval: 1m
    input_series:
      - series: 'tickwise_recomputed_tokens_total{job="tickwise", instance="a", model="m"}'
        values: 0+200x40
      - series: 'tickwise_generated_tokens_total{job="tickwise", instance="a", model="m"}'
        values: 0+1000x40
    alert_rule_test:
      - alertname: TickwiseKvPoolTooSmall
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseStepsOverrun fires
    interval: 1m
    input_series:
      - series: 'tickwise_step_overruns_total{job="tickwise", instance="a"}'
        values: 0+1x40
    alert_rule_test:
      - alertname: TickwiseStepsOverrun
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Steps run far past their prediction. Their traces are in --trace-dir.

  - name: TickwiseStepsOverrun is silent
    interval: 1m
    input_series:
      - series: 'tickwise_step_overruns_total{job="tickwise", instance="a"}'
        values: 0x10 1x30
    alert_rule_test:
      - alertname: TickwiseStepsOverrun
        eval_time: 20m
        exp_alerts: []

  - name: TickwiseSpansDropped fires
    interval: 1m
    input_series:
      - series: 'tickwise_otlp_dropped_spans_total{job="tickwise", instance="a"}'
        values: 0+5x40
    alert_rule_test:
      - alertname: TickwiseSpansDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Spans do not reach the OpenTelemetry collector.

  - name: TickwiseSpansDropped is silent
    interval: 1m
    input_series:
      - series: 'tickwise_otlp_dropped_spans_total{job="tickwise", instance="a"}'
        values: 0 5x40
    alert_rule_test:
      - alertname: TickwiseSpansDropped
        eval_time: 20m
        exp_alerts: []
