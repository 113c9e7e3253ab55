apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tickwise
  labels: {app.kubernetes.io/name: tickwise}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tickwise}
