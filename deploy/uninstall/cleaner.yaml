# This takes the agents' place under their name, so on each node it starts only
# once the agent and the installer have stopped. A ready Pod means a clean node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: juneau-node
  namespace: juneau-system
  labels: {app.kubernetes.io/name: juneau-node}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: juneau-node}
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: juneau-node}
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      securityContext:
        appArmorProfile: {type: Unconfined}
        seLinuxOptions: {type: spc_t}
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The plugin first: until it is out, no Pod starts here.
        - name: remove-plugin
          image: juneau
          command: [/juneau-cni, uninstall]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
          volumeMounts:
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
          terminationMessagePolicy: FallbackToLogsOnError
        - name: remove-hooks
          image: juneau
          command: [/juneau-node, uninstall, --history-dir=/var/lib/juneau/history]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [BPF, NET_ADMIN]}
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf}
            - {name: history, mountPath: /var/lib/juneau}
          terminationMessagePolicy: FallbackToLogsOnError
      containers:
        - name: done
          image: juneau
          command: [/juneau-node, pause]
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: cni-bin
          hostPath: {path: /opt/cni/bin, type: Directory}
        - name: cni-conf
          hostPath: {path: /etc/cni/net.d, type: Directory}
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: history
          hostPath: {path: /var/lib/juneau, type: DirectoryOrCreate}
