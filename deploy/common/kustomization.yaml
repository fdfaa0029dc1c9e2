# What deploy and deploy/observe share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - quota.yaml
  - agent-rbac.yaml
  - viewer.yaml
  - payloads.yaml
