# The cluster as it stands: batch work of the default priority takes 3 of the 4 cpu of every worker.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: batch
spec:
  replicas: 6
  selector:
    matchLabels: {app: batch}
  template:
    metadata:
      labels: {app: batch}
    spec:
      containers:
        - name: batch
          image: python:3.13
          resources:
            requests: {cpu: "3", memory: 4Gi}
