# kubectl apply -k deploy/uninstall
# kubectl -n juneau-system rollout status daemonset juneau-node
# kubectl delete -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cleaner.yaml
components:
  - ../image
