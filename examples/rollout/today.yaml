# Only the image is new, and the rollout never ends. With three replicas the default strategy may add one pod and
# take none away first, but every zone already holds an old pod that repels the new one.
#
#   berth plan -c examples/rollout/yesterday.yaml -f examples/rollout/today.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edge
spec:
  replicas: 3
  selector:
    matchLabels: {app: edge}
  template:
    metadata:
      labels: {app: edge}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app: edge}
      containers:
        - name: edge
          image: nginx:1.29
          resources:
            requests: {cpu: 500m, memory: 512Mi}
