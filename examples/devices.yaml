# berth plan -f examples/devices.yaml --nodes count=2,devices=gpu.example.com:4
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.example.com
            count: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 3
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      resourceClaims:
        - name: gpus
          resourceClaimTemplateName: two-gpus
      containers:
        - name: trainer
          image: example.com/trainer:1
          resources:
            requests: {cpu: "1", memory: 2Gi}
            claims:
              - name: gpus
