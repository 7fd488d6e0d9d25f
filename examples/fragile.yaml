# Everything here is placed, and all is well until a node dies or is drained.
#
#   berth plan -f examples/fragile.yaml
#   berth drill -f examples/fragile.yaml --fail topology.kubernetes.io/zone=zone-a
#   berth drill -f examples/fragile.yaml --each drain

# A lone replica. When its node dies, Kubernetes waits almost six minutes before it starts another.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: login
spec:
  replicas: 1
  selector:
    matchLabels: {app: login}
  template:
    metadata:
      labels: {app: login}
    spec:
      containers:
        - name: login
          image: nginx:1.29
          resources:
            requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: login
spec:
  selector: {app: login}
  ports:
    - {name: http, port: 80}
---
# A budget that wants the only replica to stay up can never let a drain evict it.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: login
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: login}
---
# A dead zone still counts for this spread, with no pods in it, so the other zones may not take its replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 6
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: api}
      containers:
        - name: api
          image: nginx:1.29
          resources:
            requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports:
    - {name: http, port: 80}
