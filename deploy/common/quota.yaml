# GKE admits Pods of these priority classes only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata: {name: juneau-critical-pods, namespace: juneau-system}
spec:
  # Far more than a cluster has nodes.
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
