apiVersion: apps/v1
kind: Deployment
metadata:
  name: juneau-controller
  namespace: juneau-system
  labels: {app.kubernetes.io/name: juneau-controller}
spec:
  # More replicas stand by, each on a node of its own.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: juneau-controller}
  strategy:
    # The old Pod holds the port, and there may be no other node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: juneau-controller}
    spec:
      serviceAccountName: juneau-controller
      # A Pod on the Pod network needs an agent to start, and agents need the controller's token.
      hostNetwork: true
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        # Agents need the token even before a cloud provider has initialized any node.
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: juneau
          command: [/juneau-node, controller]
          args: [--http-listen=127.0.0.1:9481]
          # This keeps the scheduler from putting two replicas on one node.
          ports: [{name: health, containerPort: 9481}]
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: health, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: health, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
