apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-gateway
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/component: gateway}
      annotations: {prometheus.io/port: "9090"}
    spec:
      containers:
        - name: weir
          args: [serve, --role, gateway, --http, "0.0.0.0:8080", --flight, "0.0.0.0:50051"]
          ports:
            - {name: metrics, containerPort: 9090}
          env:
            - {name: WEIR_AUTH__SECRET, valueFrom: {secretKeyRef: {name: weir, key: auth-secret}}}
            - {name: WEIR_CACHE__REDIS_URL, valueFrom: {secretKeyRef: {name: weir, key: redis-url, optional: true}}}
            - {name: WEIR_CLUSTER__PLANNER, value: "weir-planner:50051"}
            - {name: WEIR_METRICS__LISTEN, value: "0.0.0.0:9090"}
          resources:
            requests: {cpu: "500m", memory: 1Gi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-gateway
spec:
  selector: {app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 8080}
    - {name: flight, port: 50051, appProtocol: kubernetes.io/h2c}
