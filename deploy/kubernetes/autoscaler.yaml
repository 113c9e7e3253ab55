apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tickwise
  labels: {app.kubernetes.io/name: tickwise}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tickwise}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # adapter/config.yaml defines it. Processor use would say little: one request keeps every thread busy.
    - type: Pods
      pods:
        metric: {name: tickwise_queue_seconds}
        target: {type: AverageValue, averageValue: 500m}
  behavior:
    # Queue time is not proportional to load, so the autoscaler's own ratio would overshoot both ways.
    scaleUp:
      policies:
        - {type: Pods, value: 2, periodSeconds: 120}
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
