# For juneau-top preview, against the demo.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dns-in, namespace: ops}
spec:
  podSelector: {matchLabels: {app: dns}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: metrics}}}]
      ports: [{port: 53, protocol: UDP}]
