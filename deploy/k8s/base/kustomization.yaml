resources: [gateway.yaml, planner.yaml, connector-worker.yaml, storage.yaml, ml.yaml, network.yaml]
labels:
  - pairs: {app.kubernetes.io/name: weir}
    includeSelectors: true
patches:
  - path: pod.yaml
    target: {kind: Deployment}
configMapGenerator:
  - name: weir-project
    files: [weir.toml, connections.json]
    options: {disableNameSuffixHash: true}
