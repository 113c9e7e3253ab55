apiVersion: v1
kind: Service
metadata:
  name: tickwise
  labels: {app.kubernetes.io/name: tickwise}
spec:
  selector: {app.kubernetes.io/name: tickwise}
  ports:
    - {name: http, port: 8000, targetPort: http}
