# Seen: 2026-12-26T07:18:52Z to 2026-12-26T07:18:52Z (0s).
# Events lost: 0.
# Flows that were dropped are admitted too.
# What was not seen will be denied, be it a nightly job or a failover.
# Warning: SecurityGroup/shop-db-observed adds to objects that may admit more: SecurityGroup/db
# Warning: another layer, NetworkACL/data, denies: shop/web → shop/db tcp/22
# Warning: no egress to admit was seen, so all of it is denied for: shop/db
---
# Add shop-db-observed to the annotation juneau.loutres.me/security-groups of shop/db.
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata:
  name: shop-db-observed
spec:
  vpc: shop
  ingress:
    - from:
        - securityGroupRef: {name: web}
      protocol: icmp
    - from:
        - securityGroupRef: {name: web}
      protocol: tcp
      ports:
        - port: 22
        - port: 5432
  egress: []
