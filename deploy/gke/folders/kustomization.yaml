# Where GKE keeps CNI files. Break glass is /home/kubernetes/bin/juneau-node.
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
              - {name: cni-bin, hostPath: {path: /home/kubernetes/bin}}
              - {name: cni-conf, hostPath: {path: /etc/cni/net.d}}
