# Three members of one group, which share the topic's partitions and one state volume.
# It needs a Secret named streamrasch, which holds STREAMRASCH_HTTP_TOKEN and any STREAMRASCH_SECURITY_*.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamrasch
data:
  streamrasch.toml: |
    levels = "1..5"
    bootstrap_servers = "kafka:9092"
    topic = "ratings"
    http = "0.0.0.0:8080"
    # This keeps 100 ratings a second within the memory limit below. An item that has been quiet for so long
    # takes no more ratings, so a slower job, such as a crowd's, needs a longer horizon or none.
    horizon = "6h"
    group = "streamrasch"
---
apiVersion: v1
kind: Service
metadata:
  name: streamrasch
  labels: {app: streamrasch}
spec:
  clusterIP: None  # each member's page and metrics cover its own partitions, so ask each pod
  publishNotReadyAddresses: true  # a pod that is not ready is the one whose metrics matter most
  selector: {app: streamrasch}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: streamrasch-state
spec:
  accessModes: [ReadWriteMany]  # a partition's next owner loads the checkpoint that its last owner wrote
  resources:
    requests: {storage: 30Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamrasch
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: streamrasch}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrasch
spec:
  replicas: 3  # members beyond the number of partitions stand by
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: streamrasch}
  template:
    metadata:
      labels: {app: streamrasch}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would arrive as STREAMRASCH_* variables
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamrasch
          image: streamrasch:0.1.0  # built from deploy/Dockerfile, and pushed to your registry
          args: [run, --config, /etc/streamrasch/streamrasch.toml]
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
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: config, mountPath: /etc/streamrasch, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: streamrasch}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
        - name: state
          persistentVolumeClaim: {claimName: streamrasch-state}
