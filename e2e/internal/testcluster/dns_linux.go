package testcluster

import (
	"context"
	"fmt"
)

const dnsClusterIP = "10.96.0.10"

// dnsManifests mounts CoreDNS from the machine, which spares both nodes the import of an image.
// The cluster has no route out, so CoreDNS answers for OutsideName itself, and denies all other outside names.
const dnsManifests = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: coredns}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: coredns},
 rules: [{apiGroups: ["", discovery.k8s.io], resources: [namespaces, services, endpoints, endpointslices], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: coredns},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns},
 subjects: [{kind: ServiceAccount, namespace: kube-system, name: coredns}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data:
  Corefile: |
    cluster.local {
      kubernetes
    }
    %[1]s {
      hosts {
        %[2]s %[1]s
      }
    }
    . {
      template ANY ANY {
        rcode NXDOMAIN
      }
    }
---
{apiVersion: v1, kind: Service, metadata: {name: kube-dns}, spec: {clusterIP: %[3]s, selector: {k8s-app: kube-dns},
 ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: coredns, labels: {k8s-app: kube-dns}}
spec:
  nodeName: %[4]s
  serviceAccountName: coredns
  containers:
  - name: coredns
    image: %[5]s
    command: [/coredns, -conf, /etc/coredns/Corefile]
    volumeMounts: [{name: program, mountPath: /coredns, readOnly: true}, {name: config, mountPath: /etc/coredns}]
  volumes: [{name: program, hostPath: {path: %[6]q, type: File}}, {name: config, configMap: {name: coredns}}]
`

// startDNS creates the Pod and the Service of the cluster's DNS. It does not wait for them.
func (c *Cluster) startDNS(ctx context.Context) error {
	manifests := fmt.Sprintf(dnsManifests, OutsideName, OutsideAddress, dnsClusterIP, BridgeNode, Busybox, c.state.Programs["coredns"])
	_, err := c.Kubectl(ctx, manifests, "-n", "kube-system", "create", "--validate=false", "-f", "-")
	return err
}
