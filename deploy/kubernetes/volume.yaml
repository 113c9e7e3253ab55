# The downloaded models and the snapshots, for all workers. It needs a storage class that several nodes can mount.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tickwise
  labels: {app.kubernetes.io/name: tickwise}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 64Gi}
