# Bridges from a tool's own topic to the ratings topic, beside single.yaml or group.yaml. They keep no state.
# It needs the same Secret, which may also hold STREAMRASCH_SCHEMA_REGISTRY.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamrasch-ingest
data:
  streamrasch.toml: |
    bootstrap_servers = "kafka:9092"
    topic = "ratings"
    http = "0.0.0.0:8080"
    item = "task.id"
    worker = "by.email"
    label = "result[0].score"
---
apiVersion: v1
kind: Service
metadata:
  name: streamrasch-ingest
  labels: {app: streamrasch-ingest}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # so that Prometheus also sees a bridge that is not ready
  selector: {app: streamrasch-ingest}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrasch-ingest
spec:
  replicas: 2  # up to the number of partitions of --from-topic
  selector:
    matchLabels: {app: streamrasch-ingest}
  template:
    metadata:
      labels: {app: streamrasch-ingest}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would arrive as STREAMRASCH_* variables
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamrasch
          image: streamrasch:0.1.0  # built from deploy/Dockerfile, and pushed to your registry
          args: [ingest, --from-topic, annotations, --config, /etc/streamrasch/streamrasch.toml]
          envFrom:
            - secretRef: {name: streamrasch}
          ports: [{name: http, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/streamrasch, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: streamrasch-ingest}
        - name: tmp
          emptyDir: {sizeLimit: 4Gi}  # for the index of a Debezium table's rows
