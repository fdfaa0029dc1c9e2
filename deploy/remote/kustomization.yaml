# Apply this to the other cluster, whose Pods are to be mirrored. It runs nothing there.
#   kubectl --context OTHER apply -k deploy/remote
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - reader.yaml
