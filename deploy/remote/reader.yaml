# A namespace of its own, so that deleting this never touches an installation in that cluster.
apiVersion: v1
kind: Namespace
metadata: {name: juneau-remote}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: juneau-remote, namespace: juneau-remote}
automountServiceAccountToken: false
---
# Kubernetes fills in the token and ca.crt. Deleting the Secret revokes the token.
apiVersion: v1
kind: Secret
metadata:
  name: juneau-remote
  namespace: juneau-remote
  annotations: {kubernetes.io/service-account.name: juneau-remote}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: juneau-remote}
rules:
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: juneau-remote}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: juneau-remote}
subjects:
  - {kind: ServiceAccount, name: juneau-remote, namespace: juneau-remote}
