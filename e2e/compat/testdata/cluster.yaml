# The cluster that the other files were made in. If it changes, run make freeze.
apiVersion: v1
kind: Node
metadata: {name: worker}
status: {addresses: [{type: InternalIP, address: 172.18.0.10}]}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Vpc
metadata: {name: shop}
spec: {}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Subnet
metadata: {name: app}
spec: {vpc: shop, cidr: 10.0.1.0/24}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Subnet
metadata: {name: data}
spec: {vpc: shop, cidr: 10.0.2.0/24, networkACL: data}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: NetworkACL
metadata: {name: data}
spec:
  vpc: shop
  ingress:
    - {priority: 50, action: deny, protocol: tcp, cidr: 0.0.0.0/0, ports: [{port: 22}], description: No SSH}
    - {priority: 100, action: allow, protocol: all, cidr: 10.0.1.0/24}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: web}
spec:
  vpc: shop
  egress: [{to: [{cidr: 10.0.0.0/16}]}]
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: db}
spec:
  vpc: shop
  ingress:
    - {from: [{securityGroupRef: {name: web}}], protocol: tcp, ports: [{port: 5432}]}
    - {from: [{securityGroupRef: {name: web}}], protocol: udp, ports: [{port: 5140}]}
    - {from: [{securityGroupRef: {name: web}}], protocol: icmp}
---
# Its peer does not exist, so its ingress fails closed.
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: legacy}
spec:
  vpc: shop
  ingress: [{from: [{securityGroupRef: {name: gone}}]}]
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: web
  labels: {app: web}
  annotations: {juneau.loutres.me/address: 10.0.1.10, juneau.loutres.me/subnet: app, juneau.loutres.me/security-groups: web}
spec: {nodeName: worker}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: legacy
  labels: {app: legacy}
  annotations: {juneau.loutres.me/address: 10.0.1.20, juneau.loutres.me/subnet: app, juneau.loutres.me/security-groups: legacy}
spec: {nodeName: worker}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: db
  labels: {app: db}
  annotations: {juneau.loutres.me/address: 10.0.2.10, juneau.loutres.me/subnet: data, juneau.loutres.me/security-groups: db}
spec: {nodeName: worker}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: ops
  name: collector
  labels: {app: collector}
  annotations: {juneau.loutres.me/address: 10.244.1.10}
spec: {nodeName: worker}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: ops
  name: metrics
  labels: {app: metrics, tier: backend}
  annotations: {juneau.loutres.me/address: 10.244.1.20}
spec: {nodeName: worker, containers: [{name: metrics, image: metrics, ports: [{name: push, containerPort: 9090}]}]}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: ops
  name: dns
  labels: {app: dns, tier: backend}
  annotations: {juneau.loutres.me/address: 10.244.1.53}
spec: {nodeName: worker}
---
apiVersion: v1
kind: Service
metadata: {namespace: ops, name: metrics}
spec: {clusterIP: 10.96.0.90, selector: {app: metrics}, ports: [{name: http, port: 80, targetPort: push}, {name: stats, protocol: UDP, port: 8125}]}
---
apiVersion: v1
kind: Service
metadata: {namespace: ops, name: empty}
spec: {clusterIP: 10.96.0.91, selector: {app: none}, ports: [{port: 80}]}
---
# The collector may reach only one of its backends.
apiVersion: v1
kind: Service
metadata: {namespace: ops, name: mixed}
spec: {clusterIP: 10.96.0.92, selector: {tier: backend}, ports: [{port: 9090}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: ops, name: collector}
spec:
  podSelector: {matchLabels: {app: collector}}
  policyTypes: [Egress]
  egress:
    - {to: [{podSelector: {matchLabels: {app: metrics}}}], ports: [{port: push}, {protocol: UDP, port: 8125}]}
    - {to: [{ipBlock: {cidr: 10.244.1.48/28, except: [10.244.1.48/30]}}], ports: [{protocol: UDP, port: 53, endPort: 54}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: ops
  name: dns
  labels: {juneau.loutres.me/audit: "true"}
spec:
  podSelector: {matchLabels: {app: dns}}
  ingress: [{from: [{podSelector: {matchLabels: {app: collector}}}], ports: [{protocol: UDP, port: 53}]}]
