apiVersion: v1
kind: ServiceAccount
metadata: {name: juneau-controller, namespace: juneau-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: juneau-controller}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, services]
    verbs: [list, watch]
  # A Pod's address in a Vpc is one of its conditions.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [juneau.loutres.me]
    resources: [vpcs, subnets, networkacls, securitygroups, natgateways, routetables, externalworkloads, accesscontrolpolicies, remoteclusters, remotepodslices]
    verbs: [list, watch]
  - apiGroups: [juneau.loutres.me]
    resources: [vpcs/status, subnets/status, networkacls/status, securitygroups/status, natgateways/status, routetables/status, externalworkloads/status, accesscontrolpolicies/status]
    verbs: [patch]
  - apiGroups: [juneau.loutres.me]
    resources: [remoteclusters/status]
    verbs: [update]
  - apiGroups: [juneau.loutres.me]
    resources: [remotepodslices]
    verbs: [create, update, delete]
  # For Vpc default. RBAC cannot limit create to a name.
  - apiGroups: [juneau.loutres.me]
    resources: [vpcs]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: juneau-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: juneau-controller}
subjects:
  - {kind: ServiceAccount, name: juneau-controller, namespace: juneau-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: juneau-controller, namespace: juneau-system}
rules:
  # For the kubeconfigs of RemoteClusters, whose Secrets may have any name.
  # Keep it first: docs/guides/security.md narrows it by its position.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [juneau-token]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [juneau-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: juneau-controller, namespace: juneau-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: juneau-controller}
subjects:
  - {kind: ServiceAccount, name: juneau-controller, namespace: juneau-system}
