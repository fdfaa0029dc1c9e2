# kubectl apply -k deploy/gke
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../enforce
components:
  - folders
  - ../image
  # - ../monitoring
  # - ../clickhouse
  # - ../otlp
