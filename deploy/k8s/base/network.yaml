# Only Weir's own pods reach an inner role's Flight port. Anyone may reach the gateway, the probes and the metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: weir}
  ingress:
    - ports: [{port: 8080}, {port: 9090}]
    - ports: [{port: 50051}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: weir}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir-gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: gateway}
  ingress:
    - ports: [{port: 50051}]
