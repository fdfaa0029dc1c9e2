# With the Prometheus operator: kubectl apply -k deploy/monitoring/operator
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: juneau-system
resources:
  - podmonitor.yaml
  - prometheusrule.yaml
