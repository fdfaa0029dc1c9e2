# No priority class, so that a trial evicts no Pod.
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
    # No surge: a node has room for one agent.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: juneau-node}
      annotations: {kubectl.kubernetes.io/default-container: agent}
    spec:
      serviceAccountName: juneau-node
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 10
      securityContext:
        # The usual AppArmor and SELinux profiles forbid writing to the node's folders.
        appArmorProfile: {type: Unconfined}
        seLinuxOptions: {type: spc_t}
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The flows reach an enforcing agent through the node's BPF file system. Where every
        # node mounts one, as systemd does, this container does nothing and may be removed.
        - name: mount-bpffs
          image: juneau
          command: [/juneau-node, mount-bpffs]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          # Only a privileged container's mounts reach the node.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf, mountPropagation: Bidirectional}
          terminationMessagePolicy: FallbackToLogsOnError
      containers:
        - name: agent
          image: juneau
          command: [/juneau-node, run]
          args:
            - --observe
            - --daemonset=juneau-node
            - --node=$(NODE_NAME)
            - --listen=127.0.0.1:9479
            - --token-file=/etc/juneau/token
            - --http-listen=127.0.0.1:9480
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 9480, path: /healthz}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9480, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9480, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          # No limits: an agent that is killed cannot remove its hooks.
          resources:
            requests: {cpu: 100m, memory: 320Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [BPF, NET_ADMIN, PERFMON]}
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf, mountPropagation: HostToContainer}
            - {name: run, mountPath: /run/juneau}
            - {name: history, mountPath: /var/lib/juneau}
            - {name: token, mountPath: /etc/juneau, readOnly: true}
            - {name: payload-token, mountPath: /etc/juneau-payloads, readOnly: true}
          terminationMessagePolicy: FallbackToLogsOnError
      volumes:
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: run
          emptyDir: {}
        - name: history
          hostPath: {path: /var/lib/juneau, type: DirectoryOrCreate}
        # The controller creates it.
        - name: token
          secret: {secretName: juneau-token, defaultMode: 0400}
        # It counts only with --capture-payloads.
        - name: payload-token
          secret: {secretName: juneau-payload-token, defaultMode: 0400, optional: true}
