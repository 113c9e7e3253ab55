# For prometheus-adapter's --config. Prometheus must give each pod's series the labels `namespace` and `pod`.
rules:
  - seriesQuery: tickwise_request_phase_seconds_count{phase="queue",namespace!="",pod!=""}
    resources:
      overrides:
        namespace: {resource: namespace}
        pod: {resource: pod}
    name: {matches: ^.*$, as: tickwise_queue_seconds}
    # The mean wait of the requests that ended in the last two minutes. The floor makes an idle pod 0, not NaN.
    metricsQuery: >-
      sum by (<<.GroupBy>>) (rate(tickwise_request_phase_seconds_sum{phase="queue",<<.LabelMatchers>>}[2m]))
      / clamp_min(
      sum by (<<.GroupBy>>) (rate(tickwise_request_phase_seconds_count{phase="queue",<<.LabelMatchers>>}[2m])), 1e-9)
