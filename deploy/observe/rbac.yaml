# A stopping agent reads its own DaemonSet, to learn whether an enforcing agent follows.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: juneau-observer, namespace: juneau-system}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [juneau-node]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: juneau-observer, namespace: juneau-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: juneau-observer}
subjects:
  - {kind: ServiceAccount, name: juneau-node, namespace: juneau-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: juneau-controller, namespace: juneau-system}
---
# The controller only creates the token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: juneau-controller, namespace: juneau-system}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [juneau-token]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: juneau-controller, namespace: juneau-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: juneau-controller}
subjects:
  - {kind: ServiceAccount, name: juneau-controller, namespace: juneau-system}
