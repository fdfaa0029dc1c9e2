apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - juneau.loutres.me_accesscontrolpolicies.yaml
  - juneau.loutres.me_externalworkloads.yaml
  - juneau.loutres.me_natgateways.yaml
  - juneau.loutres.me_networkacls.yaml
  - juneau.loutres.me_remoteclusters.yaml
  - juneau.loutres.me_remotepodslices.yaml
  - juneau.loutres.me_routetables.yaml
  - juneau.loutres.me_securitygroups.yaml
  - juneau.loutres.me_subnets.yaml
  - juneau.loutres.me_vpcs.yaml
