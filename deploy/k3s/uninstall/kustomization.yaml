# kubectl apply -k deploy/k3s/uninstall
# kubectl -n juneau-system rollout status daemonset juneau-node
# kubectl delete -k deploy/k3s
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../uninstall
components:
  - ../folders
