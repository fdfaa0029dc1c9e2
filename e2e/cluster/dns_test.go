//go:build linux

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
)

// The client's own resolver walks the search domains that the kubelet gave it, at CoreDNS behind its Service.
func TestLookupsNameAddressesAndOnlyTheTypoFails(t *testing.T) {
	share(t)
	ns := newNamespace(t, "dns")
	apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {name: web}, ports: [{port: 80, targetPort: %d}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: out}, spec: {podSelector: {matchLabels: {name: client}},
 policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}, {port: 443}, {port: %[1]d}]}]}}`, webPort), "-n", ns)
	client := &pod{name: "client", node: n1}
	start(t, ns, client, &pod{name: "web", node: n2})
	w := newWorkstation(t, ns)
	w.becomeViewer()
	// CoreDNS fails lookups until it has read the cluster. The other Pod waits for that, so the client meets no such failure.
	eventually(t, func() error {
		_, err := cluster.Kubectl(t.Context(), "", "-n", ns, "exec", "web", "--", "sh", "-c",
			fmt.Sprintf("nslookup -type=a web.%s.svc.cluster.local && nslookup -type=a none.%[1]s.svc.cluster.local | grep NXDOMAIN", ns))
		return err
	})
	fetch := func(url string) (string, error) {
		return cluster.Kubectl(t.Context(), "", "-n", ns, "exec", client.name, "--", "timeout", "20", "wget", "-qO-", url)
	}
	eventually(t, func() error { _, err := fetch("http://web." + ns); return err })

	_, _ = fetch("http://" + testcluster.OutsideName + ":443") // Nothing answers there.
	if _, err := fetch("http://www.exmaple.com"); err == nil || !strings.Contains(err.Error(), "bad address") {
		t.Fatalf("the typo gave %v", err)
	}
	events := "juneau events --filter src_pod=" + ns + "/client --filter "
	// The client's node may learn of CoreDNS last, and until then lookups go unanswered.
	const denials = "cause=nxdomain"
	eventually(t, func() error { return w.try(0, events+denials, "Lookup of www.exmaple.com failed", "NXDOMAIN") })
	if out, err := w.kubectl(events + denials + " -o json").Output(); err != nil || strings.Count(string(out), `"dns_name"`) != 1 {
		t.Errorf("want one failure, got %v:\n%s", err, out)
	}
	w.run(0, events+"daddr="+testcluster.OutsideAddress+" -o json", `"dst_name":"`+testcluster.OutsideName+`"`)
}
