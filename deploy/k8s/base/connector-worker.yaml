apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-connector-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: connector-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: connector-worker}
      annotations: {prometheus.io/port: "8080"}
    spec:
      containers:
        - name: weir
          args: [serve, --role, connector-worker, --http, "0.0.0.0:8080", --flight, "0.0.0.0:50051"]
          env:
            - {name: WEIR_CATALOG__URL, valueFrom: {secretKeyRef: {name: weir, key: catalog-url}}}
            - {name: WEIR_STORAGE__URL, valueFrom: {secretKeyRef: {name: weir, key: storage-url}}}
            - {name: WEIR_LIMITS__MEMORY, value: "2GB"}
          envFrom:
            - secretRef: {name: weir-s3, optional: true}
            - secretRef: {name: weir-sources, optional: true}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-connector-worker
spec:
  selector: {app.kubernetes.io/component: connector-worker}
  # Without an address of its own, the name gives every ready pod, and callers spread their calls over them.
  clusterIP: None
  ports:
    - {name: flight, port: 50051}
