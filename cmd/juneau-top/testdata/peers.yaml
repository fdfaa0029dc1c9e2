{apiVersion: v1, kind: Pod, metadata: {name: redis, namespace: cache, labels: {app: redis}}, spec: {nodeName: w1, containers: [{name: c, ports: [{name: metrics, containerPort: 9121}]}]}, status: {podIP: 10.0.1.10}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}, spec: {nodeName: w1}, status: {podIP: 10.0.1.11}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {name: billing, namespace: legacy, labels: {appid: "888"}}, spec: {addresses: [192.0.2.10]}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {name: mail, namespace: legacy, labels: {appid: "7"}}, spec: {addresses: [192.0.2.11, 192.0.2.12], ports: [{name: smtp, port: 2525}]}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {name: thief, namespace: legacy, labels: {appid: "888"}}, spec: {addresses: [10.0.1.11]}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {name: twin-a, namespace: legacy, labels: {appid: "888"}}, spec: {addresses: [192.0.2.20]}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {name: twin-b, namespace: legacy}, spec: {addresses: [192.0.2.20]}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: RemoteCluster, metadata: {name: east}, spec: {kubeconfigSecret: east}, status: {syncedAt: "2026-01-02T03:04:05Z"}}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: RemotePodSlice
metadata: {name: east-0}
spec:
  cluster: east
  namespace: shop
  pods:
  - {name: billing, addresses: [10.8.0.1], labels: {appid: "888"}}
  - {name: search, addresses: [10.8.0.2], labels: {appid: "5"}}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: AccessControlPolicy
metadata: {name: redis}
spec:
  statements:
  - {effect: allow, subjects: ["appid=5,juneau.loutres.me/cluster=east"], resources: [app=redis], actions: [tcp/6379]}
  - {effect: allow, subjects: [appid=888], resources: [app=redis], actions: [tcp/6379]}
  - {effect: allow, subjects: [appid=888], resources: [app=memcached], actions: [tcp/11211]}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: AccessControlPolicy
metadata: {name: tools}
spec:
  isolate: false
  statements:
  - {effect: allow, subjects: [appid=7], resources: [app], actions: [metrics]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web-out, namespace: shop}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
  - {to: [{namespaceSelector: {}, podSelector: {matchLabels: {appid: "7"}}}], ports: [{port: smtp}]}
