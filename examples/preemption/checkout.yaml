# Pods of a higher priority make room for themselves. The pods that replace their victims then have nowhere to go.
#
#   berth plan -c examples/preemption/cluster.yaml -f examples/preemption/checkout.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: revenue
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 2
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      priorityClassName: revenue
      containers:
        - name: checkout
          image: nginx:1.29
          resources:
            requests: {cpu: "3", memory: 2Gi}
