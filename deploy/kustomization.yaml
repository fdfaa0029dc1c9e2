# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds
  - agent-rbac.yaml
  - agent.yaml
  - controller-rbac.yaml
  - controller.yaml
  - viewer.yaml
components:
  - image
  # - monitoring
