apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: weir
spec:
  tls:
    - {hosts: [weir.example.com], secretName: weir-ingress-tls}
  rules:
    - host: weir.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: weir-gateway, port: {name: http}}}}
          - path: /arrow.flight.protocol.FlightService
            pathType: Prefix
            backend: {service: {name: weir-gateway, port: {name: flight}}}
