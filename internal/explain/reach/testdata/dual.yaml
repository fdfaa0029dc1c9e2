apiVersion: v1
kind: Node
metadata: {name: a}
status: {addresses: [{type: InternalIP, address: "fd00:1::1"}, {type: InternalIP, address: 192.0.2.1}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: db, labels: {app: db}}
spec: {nodeName: a}
status: {podIPs: [{ip: 10.244.1.10}, {ip: "fd00:244::10"}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: web, labels: {app: web}}
spec: {nodeName: a}
status: {podIPs: [{ip: 10.244.1.11}, {ip: "fd00:244::11"}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: api, labels: {app: api}}
spec: {nodeName: a}
status: {podIPs: [{ip: "fd00:244::12"}, {ip: 10.244.1.12}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: four, labels: {app: four}}
spec: {nodeName: a}
status: {podIP: 10.244.1.13}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: six, labels: {app: six}}
spec: {nodeName: a}
status: {podIP: "fd00:244::14"}
---
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: db}
spec: {clusterIPs: [10.96.0.10, "fd00:96::10"], selector: {app: db}, ports: [{port: 5432}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: db}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
    - {from: [{ipBlock: {cidr: 0.0.0.0/0}}], ports: [{port: 5432}]}
    - {from: [{podSelector: {matchLabels: {app: api}}}], ports: [{port: 5432}]}
