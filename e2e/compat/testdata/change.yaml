# A change to cluster.yaml, for preview. It opens, closes, audits and cuts.
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: db}
spec:
  vpc: shop
  ingress: [{from: [{securityGroupRef: {name: web}}], protocol: tcp, ports: [{port: 5433}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: ops, name: metrics}
spec: {podSelector: {matchLabels: {app: metrics}}, policyTypes: [Ingress]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: ops
  name: trial
  labels: {juneau.loutres.me/audit: "true"}
spec: {podSelector: {matchLabels: {app: collector}}, policyTypes: [Ingress]}
