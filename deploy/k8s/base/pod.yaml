# What every pod has.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than shutdown.delay and shutdown.grace together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: weir
          image: weir
          workingDir: /project
          env:
            - {name: WEIR_CLUSTER__SECRET, valueFrom: {secretKeyRef: {name: weir, key: cluster-secret}}}
            - {name: WEIR_SHUTDOWN__DELAY, value: 10s}
            - {name: WEIR_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8080}
            - {name: flight, containerPort: 50051}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: spill, mountPath: /tmp}
      volumes:
        - {name: project, configMap: {name: weir-project}}
        - {name: spill, emptyDir: {}}
