# Lets Prometheus reach the agents, which otherwise serve /metrics on loopback only.
# List it under components in ../kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: juneau-node}
    patch: |
      - op: test
        path: /spec/template/spec/containers/0/name
        value: agent
      # Of two such flags, the last counts.
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --http-listen=:9480
      - op: add
        path: /spec/template/spec/containers/0/ports
        value: [{name: metrics, containerPort: 9480}]
      - op: add
        path: /spec/template/metadata/annotations/prometheus.io~1scrape
        value: "true"
      - op: add
        path: /spec/template/metadata/annotations/prometheus.io~1port
        value: "9480"
