# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - common
  - crds
  - agent.yaml
  - controller-rbac.yaml
  - controller.yaml
components:
  - image
  # - monitoring
