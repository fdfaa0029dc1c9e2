# Four Deployments, whose Pods are named as Kubernetes would name them.
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-web-frontend-696b7c8d9f-x2k4q
  labels: {app: storefront-web-frontend, pod-template-hash: 696b7c8d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-web-frontend-696b7c8d9f, uid: 696b7c8d9f, controller: true}]
  annotations: {juneau.loutres.me/address: 10.244.1.21}
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-web-frontend-696b7c8d9f-m8zrt
  labels: {app: storefront-web-frontend, pod-template-hash: 696b7c8d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-web-frontend-696b7c8d9f, uid: 696b7c8d9f, controller: true}]
  annotations: {juneau.loutres.me/address: 10.244.2.21}
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-checkout-api-7d5f9c6b84-q7wvn
  labels: {app: storefront-checkout-api, pod-template-hash: 7d5f9c6b84}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-checkout-api-7d5f9c6b84, uid: 7d5f9c6b84, controller: true}]
  annotations: {juneau.loutres.me/address: 10.244.1.22}
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-checkout-api-7d5f9c6b84-h4jlc
  labels: {app: storefront-checkout-api, pod-template-hash: 7d5f9c6b84}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-checkout-api-7d5f9c6b84, uid: 7d5f9c6b84, controller: true}]
  annotations: {juneau.loutres.me/address: 10.244.2.22}
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-product-catalog-5c8d47f6b9-b9pfs
  labels: {app: storefront-product-catalog, pod-template-hash: 5c8d47f6b9}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-product-catalog-5c8d47f6b9, uid: 5c8d47f6b9, controller: true}]
  annotations: {juneau.loutres.me/address: 10.244.1.23}
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: storefront-production
  name: storefront-payment-gateway-84b6d9fc57-t6gxd
  labels: {app: storefront-payment-gateway, pod-template-hash: 84b6d9fc57}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: storefront-payment-gateway-84b6d9fc57, uid: 84b6d9fc57, controller: true}]
  annotations: {juneau.loutres.me/address: 10.244.2.24}
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Service
metadata: {namespace: storefront-production, name: checkout}
spec:
  clusterIP: 10.96.1.22
  selector: {app: storefront-checkout-api}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {namespace: storefront-production, name: catalog}
spec:
  clusterIP: 10.96.1.23
  selector: {app: storefront-product-catalog}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {namespace: storefront-production, name: payments}
spec:
  clusterIP: 10.96.1.24
  selector: {app: storefront-payment-gateway}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: storefront-production, name: payment-gateway-only-from-checkout}
spec:
  podSelector: {matchLabels: {app: storefront-payment-gateway}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: storefront-checkout-api}}}]
      ports: [{port: 8443}]
