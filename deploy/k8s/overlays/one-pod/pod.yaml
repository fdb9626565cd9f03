apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-gateway
spec:
  strategy: {$patch: replace, type: Recreate}
  template:
    spec:
      containers:
        - name: weir
          args: [serve, --role, all, --http, "0.0.0.0:8080", --flight, "0.0.0.0:50051"]
          env:
            - {name: WEIR_CLUSTER__PLANNER, $patch: delete}
            - {name: WEIR_CLUSTER__SECRET, $patch: delete}
            - {name: WEIR_LIMITS__MEMORY, value: 2GB}
          envFrom:
            - secretRef: {name: weir-sources, optional: true}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            # Nothing can be mounted inside a ConfigMap's folder, so its files are mounted one by one, and do not reload.
            - {mountPath: /project, name: state, readOnly: false}
            - {mountPath: /project/weir.toml, name: project, subPath: weir.toml}
            - {mountPath: /project/connections.json, name: project, subPath: connections.json}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: weir-state}}
