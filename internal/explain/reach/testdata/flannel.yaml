{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {podCIDR: 10.244.1.0/24}, status: {addresses: [{type: InternalIP, address: 192.0.2.1}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: b}, spec: {podCIDR: 10.244.2.0/24}, status: {addresses: [{type: InternalIP, address: 192.0.2.2}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: c}, spec: {podCIDR: 10.244.3.0/24}, status: {addresses: [{type: InternalIP, address: 192.0.2.3}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: d}, spec: {podCIDR: 10.244.4.0/24}, status: {addresses: [{type: InternalIP, address: 192.0.2.4}]}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web, labels: {app: web}}, spec: {nodeName: a}, status: {podIP: 10.244.1.5}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: api, labels: {app: api, track: stable}}, spec: {nodeName: a}, status: {podIP: 10.244.1.6}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: canary, labels: {app: api, track: canary}}, spec: {nodeName: b}, status: {podIP: 10.244.2.6}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: db, labels: {app: db}}, spec: {nodeName: b}, status: {podIP: 10.244.2.5}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: dns, labels: {app: dns}}, spec: {nodeName: b}, status: {podIP: 10.244.2.7}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: api}, spec: {clusterIP: 10.96.0.80, selector: {app: api}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: dns}, spec: {clusterIP: 10.96.0.10, selector: {app: dns}, ports: [{port: 53}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: shop, name: db}, spec: {podSelector: {matchLabels: {app: db}}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: web}
spec:
  podSelector: {matchLabels: {app: web}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {track: stable}}}, {ipBlock: {cidr: 10.96.0.10/32}}]
