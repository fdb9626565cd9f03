apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: weir-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
