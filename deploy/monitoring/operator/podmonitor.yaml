apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: juneau-node
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: juneau-node}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
