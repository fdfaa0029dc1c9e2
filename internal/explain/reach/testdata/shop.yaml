apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: db}
spec:
  vpc: default
  ingress: [{protocol: tcp, ports: [{portRange: {from: 5432, to: 5440}}]}]
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: api-0, labels: {app: api, track: stable}}
status: {podIP: 10.244.1.11}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: api-1, labels: {app: api, track: canary}}
status: {podIP: 10.244.1.12}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: db, labels: {app: db}, annotations: {juneau.loutres.me/security-groups: db}}
status: {podIP: 10.244.1.13}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: web, labels: {app: web}}
status: {podIP: 10.244.1.14}
---
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: api}
spec: {clusterIP: 10.96.0.80, selector: {app: api}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: canary}
spec: {podSelector: {matchLabels: {track: canary}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: db}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress: [{from: [{podSelector: {matchLabels: {app: api}}}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: web}
spec:
  podSelector: {matchLabels: {app: web}}
  policyTypes: [Egress]
  egress: [{to: [{podSelector: {matchLabels: {app: api}}}]}]
