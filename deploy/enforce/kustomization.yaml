# What deploy, deploy/gke and deploy/k3s share. Kustomize lets no overlay refer to a folder above it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../common
  - ../crds
  - agent.yaml
  - agent-status.yaml
  - controller-rbac.yaml
  - controller.yaml
