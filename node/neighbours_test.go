//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"google.golang.org/grpc/codes"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/node/internal/neighbour"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

func TestOtherPolicyEnginesAreFoundByTheirSigns(t *testing.T) {
	t.Parallel()
	w, node := &world{t: t}, rig.New(t, localNode, rig.Options{})
	chain := func(family nftables.TableFamily, table, name string) func() error {
		return func() error {
			var nft nftables.Conn
			nft.AddChain(&nftables.Chain{Name: name, Table: nft.AddTable(&nftables.Table{Family: family, Name: table})})
			return nft.Flush()
		}
	}
	set := func(name string) func() error {
		return func() error { return netlink.IpsetCreate(name, "hash:net", netlink.IpsetCreateOptions{}) }
	}
	for _, step := range []struct {
		leave func() error
		want  string
	}{
		// kube-proxy, and kube-router without its firewall.
		{chain(nftables.TableFamilyIPv4, "filter", "KUBE-FORWARD"), ""},
		{set("kube-router-pod-subnets"), ""},
		{set("cali40all-ipam-pools"), "Calico: ipset cali40all-ipam-pools"},
		{chain(nftables.TableFamilyIPv4, "filter", "cali-FORWARD"), "Calico: chain cali-FORWARD"},
		{chain(nftables.TableFamilyIPv4, "filter", "KUBE-ROUTER-FORWARD"), "Calico: chain cali-FORWARD, kube-router: chain KUBE-ROUTER-FORWARD"},
		{func() error { var nft nftables.Conn; nft.FlushRuleset(); return nft.Flush() }, "Calico: ipset cali40all-ipam-pools"},
		{func() error { return netlink.IpsetDestroy("cali40all-ipam-pools") }, ""},
		{chain(nftables.TableFamilyINet, "kube-network-policies", "postrouting"), "kube-network-policies: nftables table kube-network-policies"},
		{
			func() error {
				return netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "cilium_host"}, PeerName: "cilium_net"})
			},
			"Cilium: interface cilium_host, kube-network-policies: nftables table kube-network-policies",
		},
	} {
		node.Do(step.leave)
		var found []*nodev1.PolicyEngine
		node.Do(func() error { found = new(neighbour.Engines).List(); return nil })
		equal(w, "engines", text.Join(found, ", ", func(e *nodev1.PolicyEngine) string { return e.GetName() + ": " + e.GetEvidence() }), step.want)
	}
}

func TestPodThatMissesTheInstalledPluginIsCalledOut(t *testing.T) {
	s := newStarting(t)
	now := time.Now()
	report := func(problem string) { s.node.Do(func() error { return s.installer.Report(problem, now) }) }
	expect := func(cause string) {
		t.Helper()
		if err := s.installer.Check(s.node.Enforcer.State().Endpoints, now); (err == nil) != (cause == "") || !strings.Contains(fmt.Sprint(err), cause) {
			t.Fatalf("got %v, want %q", err, cause)
		}
	}
	startUnheld := func(name string, host byte) {
		addr := netip.AddrFrom4([4]byte{10, 0, 2, host})
		_, assign := plug(s.world, s.node, name)
		assign(addr)
		s.put(policy.Pod{Name: policy.NewPodName("a", name), Node: localNode, Addresses: []netip.Addr{addr}})
	}
	startUnheld("first", 1)
	expect("") // No installer, as in a lab.
	report("the folder is empty")
	expect("the folder is empty")
	report("")
	expect("")

	startUnheld("second", 2)
	report("")
	expect("Pod a/second started without it")
	s.check(s.attach("first"))
	report("")
	expect("")
	now = now.Add(time.Minute)
	expect("has stopped reporting")
}

func TestAddressOfBothAnOverlayAndTheClusterIsRefusedOnlyOnCalico(t *testing.T) {
	addrs := []netip.Addr{netip.MustParseAddr("10.0.1.2")}
	ordinary := &policy.Pod{Name: "b/ordinary", Node: "far", Addresses: addrs}
	red := &policy.Pod{Name: "b/red", Node: "far", Subnet: "red", Addresses: addrs}
	for name, c := range map[string]struct {
		veth, subnet string
		other        policy.Object
		refusal      string
	}{
		"overlay Pod second":  {"cali12d4a061371", "blue", ordinary, "10.0.1.2 is also that of Pod/b/ordinary"},
		"ordinary Pod second": {"cali12d4a061371", "", red, "10.0.1.2 is also that of overlay Pod b/red"},
		"a Node's address":    {"cali12d4a061371", "blue", &policy.Node{Name: "far", Addresses: addrs}, "also that of Node/far"},
		"two Vpcs":            {"cali12d4a061371", "blue", red, ""},
		"a reused address":    {"cali12d4a061371", "", ordinary, ""},
		"ptp, overlay":        {"veth1", "blue", ordinary, ""},
		"ptp, ordinary":       {"veth1", "", red, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStarting(t)
			s.node.Do(func() error {
				return netlink.LinkSetName(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: s.index}}, c.veth)
			})
			s.node.Enforcer.Put(&policy.Vpc{Name: "red", ID: 8})
			s.node.Enforcer.Put(&policy.Subnet{Name: "red", Vpc: "red", CIDR: netip.MustParsePrefix("10.0.1.0/24")})
			s.node.Enforcer.Put(c.other)
			if c.subnet != "" {
				s.pod.Subnet, s.pod.Addresses, s.pod.Groups = c.subnet, addrs, nil
			}
			s.put(s.pod)
			if err := s.attach("first"); c.refusal == "" {
				s.check(err)
			} else {
				s.refuses(err, codes.FailedPrecondition, c.refusal)
			}
		})
	}
}
