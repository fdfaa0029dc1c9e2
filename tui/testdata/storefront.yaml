# The objects behind the golden screens, with names as long as a real cluster gives them.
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
spec: {vpc: shop, cidr: 10.0.2.0/24, networkACL: orders-database-subnet-acl}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: NetworkACL
metadata: {name: orders-database-subnet-acl}
spec:
  vpc: shop
  ingress:
    - {priority: 50, action: deny, protocol: tcp, cidr: 0.0.0.0/0, ports: [{port: 22}], description: No SSH to databases}
    - {priority: 100, action: allow, protocol: tcp, cidr: 10.0.1.0/24, ports: [{port: 5432}], description: PostgreSQL from the applications}
    - {priority: 200, action: allow, protocol: icmp, cidr: 10.0.1.0/24, description: Health checks}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: storefront-frontend-sg}
spec:
  vpc: shop
  ingress:
    - {protocol: tcp, ports: [{port: 443}], description: Customers}
  egress:
    - {to: [{securityGroupRef: {name: storefront-backend-sg}}], protocol: tcp, ports: [{port: 8080}], description: The API}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: storefront-backend-sg}
spec:
  vpc: shop
  ingress:
    - {from: [{securityGroupRef: {name: storefront-frontend-sg}}], protocol: tcp, ports: [{port: 8080}], description: Requests from the shop front}
    - {from: [{securityGroupRef: {name: nightly-export-sg}}], protocol: tcp, ports: [{port: 9090}], description: Order export}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: orders-postgres-clients-sg}
spec:
  vpc: shop
  ingress:
    - {from: [{securityGroupRef: {name: storefront-backend-sg}}], protocol: tcp, ports: [{port: 5432}], description: Only the API may query}
    - {from: [{securityGroupRef: {name: storefront-backend-sg}}], protocol: icmp, description: Health checks}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: nightly-export-sg}
spec:
  vpc: shop
  ingress:
    - {from: [{securityGroupRef: {name: orders-postgres-clients-sg}}], protocol: udp, ports: [{port: 5140}], description: The slow query log}
  egress:
    - {to: [{cidr: 10.0.0.0/16}], protocol: tcp, description: Any service of the shop}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: legacy-inventory-sg}
spec:
  vpc: shop
  egress:
    - {to: [{cidr: 10.0.0.0/16}], description: Anything within the shop}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-web-frontend-696b7c8d9f-x2k4q
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-web-frontend-696b7c8d9f, uid: "1", controller: true}]
  labels: {app: web, pod-template-hash: 696b7c8d9f}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: storefront-frontend-sg
    juneau.loutres.me/address: 10.0.1.10
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-web-frontend-696b7c8d9f-m7zp2
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-web-frontend-696b7c8d9f, uid: "1", controller: true}]
  labels: {app: web, pod-template-hash: 696b7c8d9f}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: storefront-frontend-sg
    juneau.loutres.me/address: 10.0.1.11
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-web-backend-5d8f7b6c4d-q9w8r
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-web-backend-5d8f7b6c4d, uid: "1", controller: true}]
  labels: {app: api, pod-template-hash: 5d8f7b6c4d}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: storefront-backend-sg
    juneau.loutres.me/address: 10.0.1.20
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-web-backend-5d8f7b6c4d-t5v6b
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-web-backend-5d8f7b6c4d, uid: "1", controller: true}]
  labels: {app: api, pod-template-hash: 5d8f7b6c4d}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: storefront-backend-sg
    juneau.loutres.me/address: 10.0.1.21
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: nightly-order-export-7c9d5f6b8d-h4j5k
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: nightly-order-export-7c9d5f6b8d, uid: "1", controller: true}]
  labels: {app: batch, pod-template-hash: 7c9d5f6b8d}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: nightly-export-sg
    juneau.loutres.me/address: 10.0.1.30
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: legacy-inventory-sync-84fd6c7b95-n2c8x
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: legacy-inventory-sync-84fd6c7b95, uid: "1", controller: true}]
  labels: {app: legacy, pod-template-hash: 84fd6c7b95}
  annotations:
    juneau.loutres.me/subnet: shop-app
    juneau.loutres.me/security-groups: legacy-inventory-sg
    juneau.loutres.me/address: 10.0.1.40
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: orders-postgres-primary-0
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: orders-postgres-primary, uid: "1", controller: true}]
  labels: {app: db}
  annotations:
    juneau.loutres.me/subnet: shop-data
    juneau.loutres.me/security-groups: orders-postgres-clients-sg
    juneau.loutres.me/address: 10.0.2.10
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: observability-platform
  name: telemetry-collector-6f7d8c9b54-b7d2f
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: telemetry-collector-6f7d8c9b54, uid: "1", controller: true}]
  labels: {app: collector, pod-template-hash: 6f7d8c9b54}
  annotations:
    juneau.loutres.me/address: 10.244.1.10
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: observability-platform
  name: metrics-remote-writer-59c8d7f6bb-k8s2w
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: metrics-remote-writer-59c8d7f6bb, uid: "1", controller: true}]
  labels: {app: metrics, pod-template-hash: 59c8d7f6bb}
  annotations:
    juneau.loutres.me/address: 10.244.2.10
spec:
  nodeName: worker-2
  containers: [{name: metrics, image: metrics, ports: [{name: push, containerPort: 9090}]}]
---
apiVersion: v1
kind: Pod
metadata:
  namespace: observability-platform
  name: cluster-dns-resolver-76f75df574-z6g9l
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cluster-dns-resolver-76f75df574, uid: "1", controller: true}]
  labels: {app: dns, pod-template-hash: 76f75df574}
  annotations:
    juneau.loutres.me/address: 10.244.2.53
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Service
metadata: {namespace: observability-platform, name: metrics-remote-write}
spec:
  clusterIP: 10.96.0.90
  selector: {app: metrics}
  ports: [{name: http, port: 80, targetPort: push}]
---
apiVersion: v1
kind: Service
metadata: {namespace: observability-platform, name: cluster-dns}
spec:
  clusterIP: 10.96.0.10
  selector: {app: dns}
  ports: [{name: dns, protocol: UDP, port: 53}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: observability-platform, name: allow-collector-to-remote-writer}
spec:
  podSelector: {matchLabels: {app: metrics}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: collector}}}]
      ports: [{port: push}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: observability-platform, name: restrict-telemetry-collector-egress}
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
  namespace: observability-platform
  name: allow-lookups-from-collector
  labels: {juneau.loutres.me/audit: "true"} # On trial: it forgets that metrics needs DNS too.
spec:
  podSelector: {matchLabels: {app: dns}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: collector}}}]
      ports: [{protocol: UDP, port: 53}]
