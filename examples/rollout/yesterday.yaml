# Yesterday's manifest: three replicas, one in each of the three zones. It runs well.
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
          image: nginx:1.28
          resources:
            requests: {cpu: 500m, memory: 512Mi}
