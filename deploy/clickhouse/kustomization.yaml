# Has the agents send their history to ClickHouse too. Put in your URL and your cluster's name,
# list this folder under components in ../kustomization.yaml, and create the Secret:
#
#   kubectl -n juneau-system create secret generic juneau-clickhouse \
#     --from-literal=username=juneau_writer --from-file=password --from-file=ca.crt
#
# The image has no certificates, so https needs ca.crt even for a public CA.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: juneau-node}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/name, value: agent}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--history-url=https://clickhouse.example:8443"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--history-secret=/etc/juneau-clickhouse"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--cluster-name=my-cluster"}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: clickhouse, mountPath: /etc/juneau-clickhouse, readOnly: true}
      # Optional, so that the agent starts and enforces without it.
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: clickhouse, secret: {secretName: juneau-clickhouse, defaultMode: 0400, optional: true}}
      # On the node's network, a Pod needs this to look up a Service. Its node's resolver is then not asked.
      # - {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}
