# prometheus --config.file=deploy/prometheus.yml --enable-feature=exemplar-storage
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tickwise
    # The alerts and the dashboard read classic buckets, which Prometheus drops when it gets native histograms.
    # For those, add a second job with the format protobuf, and --enable-feature=native-histograms.
    params:
      format: [openmetrics]
    static_configs:
      - targets: ["127.0.0.1:8000"]
