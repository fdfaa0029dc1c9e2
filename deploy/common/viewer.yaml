# All that juneau-top needs. Nobody is bound to it yet:
#   kubectl -n juneau-system create rolebinding NAME --role juneau-viewer --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: juneau-viewer, namespace: juneau-system}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # get is for WebSocket, and create for SPDY.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [juneau-token]
    verbs: [get]
