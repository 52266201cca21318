# Two workers. The broker and the nodes are outside. Push the image to your registry, name it below, and:
#
#   kubectl create secret generic zonecast-worker --from-env-file secrets/worker.env
#   kubectl apply --filename deploy/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: zonecast
data:
  zonecast.toml: |
    [DEFAULT]
    use_json = true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zonecast-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: zonecast }
  template:
    metadata:
      labels: { app.kubernetes.io/name: zonecast }
    spec:
      automountServiceAccountToken: false
      # The links are variables such as ZONECAST_PORT, which a worker would warn about.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: zonecast }
      containers:
        - name: worker
          image: zonecast:0.1.0
          args: [worker, --config, /etc/zonecast/zonecast.toml, --http, "0.0.0.0:8080"]
          envFrom:
            - secretRef: { name: zonecast-worker }
          ports:
            - { name: http, containerPort: 8080 }
          # It stays healthy while its broker is away, so an outage restarts nothing.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/zonecast, readOnly: true }
      volumes:
        - name: settings
          configMap: { name: zonecast }
---
apiVersion: v1
kind: Service
metadata:
  name: zonecast
spec:
  selector: { app.kubernetes.io/name: zonecast }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: zonecast-worker
spec:
  maxUnavailable: 1
  # While the broker is away no worker is ready, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: zonecast }
