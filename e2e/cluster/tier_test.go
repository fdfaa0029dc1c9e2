//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// guardRail is an Admin policy with one action for what app client sends to app server, in one namespace.
const guardRail = `
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata: {name: NS}
spec:
  tier: Admin
  priority: 10
  subject:
    pods:
      namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}
      podSelector: {matchLabels: {app: server}}
  ingress:
    - name: clients
      action: %s
      from:
        - pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: client}}}
`

// crdWatches matches the API server's gauge of watches of one CRD each, unless that is zero.
var crdWatches = regexp.MustCompile(`apiserver_longrunning_requests\{.*resource="customresourcedefinitions",scope="resource".*\} [1-9]`)

func TestAdminDenyOfALateCRDOverridesATenantsAllow(t *testing.T) {
	share(t)
	ns := newNamespace(t, "tier")
	applyAs(t, ns, clientsToServer)
	server, client, stranger := &pod{name: "server", node: n1}, &pod{name: "client", node: n2}, &pod{name: "stranger", node: n2}
	start(t, ns, server, client, stranger)
	mustReach(t, client, server, server.web())

	// The agents have run without the CRD so far, and wait for it instead of polling.
	eventually(t, func() error {
		if !crdWatches.MatchString(kubectl(t, "get", "--raw", "/metrics")) {
			return errors.New("the API server has no watch of a single CRD")
		}
		return nil
	})
	// The Makefile finds the module that has it.
	const crd = "clusternetworkpolicies.policy.networking.k8s.io"
	kubectl(t, "apply", "--server-side", "-f", filepath.Join(os.Getenv("JUNEAU_POLICY_API"), "config/crd/standard/policy.networking.k8s.io_clusternetworkpolicies.yaml"))
	eventually(t, func() error {
		_, err := cluster.Kubectl(t.Context(), "", "get", crd)
		return err
	})

	applyAs(t, ns, fmt.Sprintf(guardRail, "Deny"))
	eventually(t, func() error { return dropped(client, server.web()) })
	eventually(t, func() error { return dropped(client, server.webIn(policy.IPv6)) })

	applyAs(t, ns, fmt.Sprintf(guardRail, "Pass"))
	for _, family := range policy.Families() {
		mustReach(t, client, server, server.webIn(family))
	}
	mustBeDropped(t, stranger, server.web())
	kubectl(t, "delete", crd, ns)
}
