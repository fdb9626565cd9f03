resources: [../../base, scaling.yaml, ingress.yaml]
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/topologySpreadConstraints
        value:
          - maxSkew: 1
            topologyKey: kubernetes.io/hostname
            whenUnsatisfiable: ScheduleAnyway
            labelSelector: {matchLabels: {app.kubernetes.io/name: weir}}
            matchLabelKeys: [app.kubernetes.io/component]
configMapGenerator:
  - name: weir-dashboard
    files: [dashboard.json]
    options: {disableNameSuffixHash: true, labels: {grafana_dashboard: "1"}}
  - name: weir-alerts
    files: [alerts.yaml]
    options: {disableNameSuffixHash: true}
