{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {podCIDR: 10.244.0.0/24}, status: {addresses: [{type: InternalIP, address: 192.168.0.1}]}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Vpc, metadata: {name: blue}, spec: {service: {consume: true}}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Vpc, metadata: {name: red}, spec: {}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Subnet, metadata: {name: blue}, spec: {vpc: blue, cidr: 10.1.0.0/24}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Subnet, metadata: {name: red}, spec: {vpc: red, cidr: 10.1.0.0/24}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: NATGateway, metadata: {name: blue}, spec: {vpc: blue}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: RouteTable, metadata: {name: blue}, spec: {vpc: blue, routes: [{dst: 0.0.0.0/0, via: {type: natGateway, natGateway: blue}}]}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: SecurityGroup, metadata: {name: closed}, spec: {vpc: blue, egress: [{protocol: tcp, ports: [{port: 80}]}]}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: t, name: web, labels: {app: web}, annotations: {juneau.loutres.me/subnet: blue}}
spec: {nodeName: a}
status: {podIP: 10.1.0.10, conditions: [{type: juneau.loutres.me/LeasedAddress, status: "True", message: 10.244.0.50}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: t, name: job, labels: {app: job}, annotations: {juneau.loutres.me/subnet: blue, juneau.loutres.me/security-groups: closed}}
spec: {nodeName: a}
status: {podIP: 10.1.0.11, conditions: [{type: juneau.loutres.me/LeasedAddress, status: "True", message: 10.244.0.51}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: t, name: unleased, labels: {app: web}, annotations: {juneau.loutres.me/subnet: blue}}
spec: {nodeName: a}
status: {podIP: 10.1.0.12}
---
apiVersion: v1
kind: Pod
metadata: {namespace: t, name: api, labels: {app: api}, annotations: {juneau.loutres.me/subnet: blue}}
spec: {nodeName: a, containers: [{name: c, image: i, readinessProbe: {tcpSocket: {port: 8081}}}]}
status: {podIP: 10.1.0.20}
---
apiVersion: v1
kind: Pod
metadata: {namespace: t, name: red, labels: {app: web}, annotations: {juneau.loutres.me/subnet: red}}
spec: {nodeName: a}
status: {podIP: 10.1.0.10}
---
apiVersion: v1
kind: Pod
metadata: {namespace: t, name: auth, labels: {app: auth}}
spec: {nodeName: a}
status: {podIP: 10.244.0.20}
---
apiVersion: v1
kind: Service
metadata: {namespace: t, name: api, annotations: {juneau.loutres.me/vpc: blue}}
spec: {clusterIP: 10.96.0.1, selector: {app: api}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {namespace: t, name: idle, annotations: {juneau.loutres.me/vpc: blue}}
spec: {clusterIP: 10.96.0.2, selector: {app: none}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {namespace: t, name: auth, annotations: {juneau.loutres.me/shared-service: "true"}}
spec: {clusterIP: 10.96.0.3, selector: {app: auth}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {namespace: t, name: private}
spec: {clusterIP: 10.96.0.4, selector: {app: auth}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: t, name: auth}
spec: {podSelector: {matchLabels: {app: auth}}, ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: t, name: api}
spec: {podSelector: {matchLabels: {app: api}}, ingress: [{from: [{podSelector: {matchExpressions: [{key: app, operator: In, values: [web, job]}]}}]}]}
