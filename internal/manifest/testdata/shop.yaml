apiVersion: juneau.loutres.me/v1alpha1
kind: Vpc
metadata:
  name: shop
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Subnet
metadata:
  name: back
spec:
  vpc: shop
  cidr: 10.80.1.0/24
  networkACL: back
---
apiVersion: juneau.loutres.me/v1alpha1
kind: NetworkACL
metadata:
  name: back
spec:
  vpc: shop
  ingress:
    - priority: 200
      action: allow
      protocol: tcp
      cidr: 10.80.0.0/16
      ports:
        - port: 5432
        - portRange: {from: 8000, to: 8099}
      description: "from the café: all of it"
    - priority: 100
      action: deny
      cidr: 10.80.1.128/25
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata:
  name: api
spec:
  vpc: shop
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata:
  name: db
spec:
  vpc: shop
  ingress:
    - from:
        - securityGroupRef: {name: api}
      protocol: tcp
      ports:
        - port: 5432
  egress: []
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: shop
spec:
  replicas: 2
  template:
    metadata:
      labels: {app: api}
      annotations:
        juneau.loutres.me/subnet: back
        juneau.loutres.me/security-groups: api
    spec:
      containers:
        - name: api
          resources: {limits: {cpu: 0.5, memory: 64Mi}}
          readinessProbe: {httpGet: {port: http}}
          ports: [{name: http, containerPort: 8080}]
---
apiVersion: v1
kind: Pod
metadata:
  name: db
  namespace: shop
  annotations:
    juneau.loutres.me/subnet: back
    juneau.loutres.me/security-groups: db
    juneau.loutres.me/address: 10.80.1.10
