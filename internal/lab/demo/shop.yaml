# The demo's cluster, less storefront.yaml. `juneau-top lab up -f` takes this file as it is.
apiVersion: juneau.loutres.me/v1alpha1
kind: Vpc
metadata: {name: shop}
spec: {}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Subnet
metadata: {name: shop-app}
spec: {vpc: shop, cidr: 10.0.1.0/24}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Subnet
metadata: {name: shop-data}
spec: {vpc: shop, cidr: 10.0.2.0/24, networkACL: db-acl}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: NetworkACL
metadata: {name: db-acl}
spec:
  vpc: shop
  ingress:
    - {priority: 50, action: deny, protocol: tcp, cidr: 0.0.0.0/0, ports: [{port: 22}], description: No SSH to databases}
    - {priority: 100, action: allow, protocol: tcp, cidr: 10.0.1.0/24, ports: [{port: 5432}], description: PostgreSQL from the applications}
    - {priority: 200, action: allow, protocol: icmp, cidr: 10.0.1.0/24, description: Health checks}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: web-sg}
spec:
  vpc: shop
  ingress:
    - {protocol: tcp, ports: [{port: 443}], description: Customers}
  egress:
    - {to: [{securityGroupRef: {name: api-sg}}], protocol: tcp, ports: [{port: 8080}], description: The API}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: api-sg}
spec:
  vpc: shop
  ingress:
    - {from: [{securityGroupRef: {name: web-sg}}], protocol: tcp, ports: [{port: 8080}], description: Requests from the shop front}
    - {from: [{securityGroupRef: {name: batch-sg}}], protocol: tcp, ports: [{port: 9090}], description: Order export} # comes and goes
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: db-sg}
spec:
  vpc: shop
  ingress:
    - {from: [{securityGroupRef: {name: api-sg}}], protocol: tcp, ports: [{port: 5432}], description: Only the API may query}
    - {from: [{securityGroupRef: {name: api-sg}}], protocol: icmp, description: Health checks}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: batch-sg}
spec:
  vpc: shop
  ingress:
    - {from: [{securityGroupRef: {name: db-sg}}], protocol: udp, ports: [{port: 5140}], description: The slow query log}
  egress:
    - {to: [{cidr: 10.0.0.0/16}], protocol: tcp, description: Any service of the shop}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: legacy-sg}
spec:
  vpc: shop
  egress:
    - {to: [{cidr: 10.0.0.0/16}], description: Anything within the shop}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: web
  labels: {app: web}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: web-sg
    juneau.loutres.me/address: 10.0.1.10
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: api
  labels: {app: api}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: api-sg
    juneau.loutres.me/address: 10.0.1.20
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: batch
  labels: {app: batch}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: batch-sg
    juneau.loutres.me/address: 10.0.1.30
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: legacy
  labels: {app: legacy}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: legacy-sg
    juneau.loutres.me/address: 10.0.1.40
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: shop
  name: db
  labels: {app: db}
  annotations:
    juneau.loutres.me/subnet: shop-data
    juneau.loutres.me/security-groups: db-sg
    juneau.loutres.me/address: 10.0.2.10
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: ops
  name: collector
  labels: {app: collector}
spec: {nodeName: worker-1}
status: {podIPs: [{ip: 10.244.1.10}, {ip: "fd00:10:244:1::10"}]}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: ops
  name: metrics
  labels: {app: metrics}
spec:
  nodeName: worker-2
  containers: [{name: metrics, image: metrics, ports: [{name: push, containerPort: 9090}]}]
status: {podIPs: [{ip: 10.244.2.10}, {ip: "fd00:10:244:2::10"}]}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: ops
  name: dns
  labels: {app: dns}
  annotations:
    juneau.loutres.me/address: 10.244.2.53
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Service
metadata: {namespace: ops, name: metrics}
spec:
  clusterIPs: [10.96.0.90, "fd00:10:96::90"]
  selector: {app: metrics}
  ports: [{name: http, port: 80, targetPort: push}]
---
apiVersion: v1
kind: Service
metadata: {namespace: ops, name: dns}
spec:
  clusterIP: 10.96.0.10
  selector: {app: dns}
  ports: [{name: dns, protocol: UDP, port: 53}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: ops, name: metrics-in}
spec:
  podSelector: {matchLabels: {app: metrics}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: collector}}}]
      ports: [{port: push}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: ops, name: collector-out}
spec:
  podSelector: {matchLabels: {app: collector}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {app: metrics}}}]
      ports: [{port: push}]
    - to: [{podSelector: {matchLabels: {app: dns}}}]
      ports: [{protocol: UDP, port: 53}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: ops
  name: dns-in
  labels: {juneau.loutres.me/audit: "true"} # On trial: it forgets that metrics needs DNS too.
spec:
  podSelector: {matchLabels: {app: dns}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: collector}}}]
      ports: [{protocol: UDP, port: 53}]
