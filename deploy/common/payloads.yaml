# Lets a viewer capture payloads too, from agents that run with --capture-payloads.
# Nobody is bound to it, and the Secret does not exist until you create it:
# see docs/guides/security.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: juneau-payloads, namespace: juneau-system}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [juneau-payload-token]
    verbs: [get]
