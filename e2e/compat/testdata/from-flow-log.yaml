# Seen: 2026-12-26T07:18:52Z to 2026-12-26T07:18:56Z (4s).
# Events lost: 7,616.
# What was not seen will be denied, be it a nightly job or a failover.
# Warning: flows may be missing, since events were lost: 7,616
# Warning: NetworkPolicy/ops/collector-observed adds to objects that may admit more: NetworkPolicy/ops/collector
# Warning: NetworkPolicy/ops/dns-observed adds to objects that may admit more: NetworkPolicy/ops/dns
# Warning: left out Service ports that have no ready backend: ops/collector → 10.96.0.90 tcp/81
# Warning: left out flows that were dropped: ops/collector → 10.244.1.99 tcp/80, ops/collector → 10.96.0.91 tcp/80
# Warning: no egress to admit was seen, so all of it is denied for: ops/dns
# Warning: no ingress to admit was seen, so all of it is denied for: ops/collector
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: collector-observed
  namespace: ops
  labels: {juneau.loutres.me/audit: "true"}
spec:
  podSelector: {matchLabels: {app: collector}}
  policyTypes: [Ingress, Egress]
  ingress: []
  egress:
    - to:
        - podSelector: {matchLabels: {app: metrics}}
      ports:
        - {protocol: UDP, port: 8125}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns-observed
  namespace: ops
  labels: {juneau.loutres.me/audit: "true"}
spec:
  podSelector: {matchLabels: {app: dns}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app: metrics}}
      ports:
        - {protocol: UDP, port: 53}
  egress: []
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: metrics-observed
  namespace: ops
  labels: {juneau.loutres.me/audit: "true"}
spec:
  podSelector: {matchLabels: {app: metrics}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app: collector}}
      ports:
        - {protocol: UDP, port: 8125}
  egress:
    - to:
        - podSelector: {matchLabels: {app: dns}}
      ports:
        - {protocol: UDP, port: 53}
