apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir, app.kubernetes.io/component: gateway}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: weir-gateway
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: weir-gateway}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-planner
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir, app.kubernetes.io/component: planner}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: weir-planner
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: weir-planner}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-connector-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir, app.kubernetes.io/component: connector-worker}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: weir-connector-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: weir-connector-worker}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-storage
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir, app.kubernetes.io/component: storage}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: weir-storage
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: weir-storage}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-ml
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir, app.kubernetes.io/component: ml}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: weir-ml
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: weir-ml}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}
