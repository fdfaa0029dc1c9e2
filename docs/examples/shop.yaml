# The Pods of the rollout guide.
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: web, labels: {app: web}}
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: api, labels: {app: api, version: v2}}
spec: {nodeName: worker-2}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: db, labels: {app: db}}
spec: {nodeName: worker-1}
---
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: api}
spec:
  selector: {app: api}
  clusterIP: 10.96.0.10
  ports: [{port: 80, targetPort: 8080}]
