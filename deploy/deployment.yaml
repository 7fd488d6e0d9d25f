# Two replicas: a leader and a standby. The cluster's default scheduler schedules them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: kube-system
  labels: {app.kubernetes.io/name: berth}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: berth}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth}
    spec:
      serviceAccountName: berth
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: berth
          image: berth:0.1.0 # built from deploy/Dockerfile; push it where your nodes can pull it
          args: [run, --listen=0.0.0.0:10251] # the kubelet's probes come from outside the pod
          ports:
            - {name: metrics, containerPort: 10251}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 10
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
