# Where k3s keeps CNI files. Break glass is /var/lib/rancher/k3s/data/cni/juneau-node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: juneau-node, namespace: juneau-system}
      spec:
        template:
          spec:
            volumes:
              - {name: cni-bin, hostPath: {path: /var/lib/rancher/k3s/data/cni}}
              - {name: cni-conf, hostPath: {path: /var/lib/rancher/k3s/agent/etc/cni/net.d}}
