# kubectl apply -k deploy/observe     reports what policy would drop, and drops nothing
# kubectl delete -k deploy/observe    removes it
# kubectl apply -k deploy             enforces, and keeps the open flows and the history
#
# The objects have the names of those in deploy, which therefore replaces them in place.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../common
  - rbac.yaml
  - agent.yaml
  - controller.yaml
components:
  - ../image
  # - ../monitoring
  # - ../clickhouse
  # - ../otlp
