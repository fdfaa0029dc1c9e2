apiVersion: v1
kind: Namespace
metadata:
  name: juneau-system
  labels:
    # The agent needs the node's network and some of its folders.
    pod-security.kubernetes.io/enforce: privileged
