# Three common ways to leave pods Pending on the default cluster. Kubernetes accepts all three without a word.
#
#   berth plan -f examples/pending.yaml
#   berth why -f examples/pending.yaml reports

# The workers have 4 cpu each. Six of them together do not help: a pod runs on one node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
spec:
  replicas: 1
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels: {app: reports}
    spec:
      containers:
        - name: reports
          image: python:3.13
          resources:
            requests: {cpu: "6", memory: 2Gi}
---
# One pod to a zone, five replicas, three zones.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 5
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app: gateway}
      containers:
        - name: gateway
          image: nginx:1.29
          resources:
            requests: {cpu: "1", memory: 2Gi}
---
# A slip of the keyboard: the label's value is amd64.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
spec:
  replicas: 2
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      nodeSelector:
        kubernetes.io/arch: adm64
      containers:
        - name: search
          image: opensearchproject/opensearch:3
          resources:
            requests: {cpu: "1", memory: 4Gi}
