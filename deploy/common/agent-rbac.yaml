# What the agent reads. Its token is mounted, so it cannot read Secrets.
apiVersion: v1
kind: ServiceAccount
metadata: {name: juneau-node, namespace: juneau-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: juneau-node}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [juneau.loutres.me]
    resources: [vpcs, subnets, networkacls, securitygroups, natgateways, routetables]
    verbs: [list, watch]
  - apiGroups: [juneau.loutres.me]
    resources: [accesscontrolpolicies, externalworkloads, remoteclusters, remotepodslices]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [clusternetworkpolicies, adminnetworkpolicies, baselineadminnetworkpolicies]
    verbs: [list, watch]
  # While one of these CRDs is missing, the agent waits for it instead of polling.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - vpcs.juneau.loutres.me
      - subnets.juneau.loutres.me
      - networkacls.juneau.loutres.me
      - securitygroups.juneau.loutres.me
      - natgateways.juneau.loutres.me
      - routetables.juneau.loutres.me
      - accesscontrolpolicies.juneau.loutres.me
      - externalworkloads.juneau.loutres.me
      - remoteclusters.juneau.loutres.me
      - remotepodslices.juneau.loutres.me
      - clusternetworkpolicies.policy.networking.k8s.io
      - adminnetworkpolicies.policy.networking.k8s.io
      - baselineadminnetworkpolicies.policy.networking.k8s.io
    verbs: [watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: juneau-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: juneau-node}
subjects:
  - {kind: ServiceAccount, name: juneau-node, namespace: juneau-system}
