# Has the agents send drops and audit verdicts to an OpenTelemetry collector. Put in your URL,
# list this folder under components in ../kustomization.yaml, and create the Secret:
#
#   kubectl -n juneau-system create secret generic juneau-otlp --from-file=headers --from-file=ca.crt
#
# The image has no certificates, so https needs ca.crt even for a public CA.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: juneau-node}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/name, value: agent}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--otlp-url=https://collector.example:4318"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--otlp-headers-file=/etc/juneau-otlp/headers"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--otlp-ca-file=/etc/juneau-otlp/ca.crt"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--flow-log-filter=verdict=drop|audit"}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: otlp, mountPath: /etc/juneau-otlp, readOnly: true}
      # Optional, so that the agent starts and enforces without it.
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: otlp, secret: {secretName: juneau-otlp, defaultMode: 0400, optional: true}}
      # On the node's network, a Pod needs this to look up a Service. Its node's resolver is then not asked.
      # - {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}
