# Every service in the gateway's pod, with the catalog and the tables on a volume.
resources: [../../base, volume.yaml]
patches:
  - path: pod.yaml
  - target: {name: "weir-(planner|connector-worker|storage|ml)"}
    patch: "{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}"
