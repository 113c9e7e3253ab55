apiVersion: apps/v1
kind: Deployment
metadata:
  name: tickwise
  labels: {app.kubernetes.io/name: tickwise}
spec:
  # No `replicas`: the autoscaler owns that.
  selector:
    matchLabels: {app.kubernetes.io/name: tickwise}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # The startup probe's 30 minutes, and the image's download.
  progressDeadlineSeconds: 2400
  template:
    metadata:
      labels: {app.kubernetes.io/name: tickwise}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        prometheus.io/path: /metrics
    spec:
      # Requests in flight have this long to finish, less the preStop pause.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # The default would make every snapshot group-writable at each mount, and workers discard such files.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tickwise}
      containers:
        - name: tickwise
          image: tickwise # Build the Dockerfile, push it, and put its name here.
          args:
            - serve
            - HuggingFaceTB/SmolLM2-360M-Instruct
            - --host=0.0.0.0
            - --port=8000
            - --cache-dir=/data/cache
            - --cache-size=32GiB
            - --metrics-compat=vllm
            - --log-format=json
            # Well under --max-connections, so that a full queue leaves connections for the probes.
            - --max-queue=256
          env:
            - name: TICKWISE_API_KEY
              valueFrom:
                secretKeyRef: {name: tickwise, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          # The server takes its threads and its memory budget from these limits.
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          # /health is 503 while the server loads, drains or hangs. The other probes wait for this one.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # SIGTERM makes the server refuse new requests, so it must come after the routers have dropped the pod.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tickwise}
