apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-planner
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: planner}
  template:
    metadata:
      labels: {app.kubernetes.io/component: planner}
      annotations: {prometheus.io/port: "8080"}
    spec:
      containers:
        - name: weir
          args: [serve, --role, planner, --http, "0.0.0.0:8080", --flight, "0.0.0.0:50051"]
          env:
            - {name: WEIR_CATALOG__URL, valueFrom: {secretKeyRef: {name: weir, key: catalog-url}}}
            - {name: WEIR_CLUSTER__WORKERS, value: "weir-connector-worker:50051"}
            - {name: WEIR_CLUSTER__STORAGE, value: "weir-storage:50051"}
            - {name: WEIR_CLUSTER__ML, value: "weir-ml:50051"}
            - {name: WEIR_LIMITS__MEMORY, value: "2GB"}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-planner
spec:
  selector: {app.kubernetes.io/component: planner}
  # Without an address of its own, the name gives every ready pod, and callers spread their calls over them.
  clusterIP: None
  ports:
    - {name: flight, port: 50051}
