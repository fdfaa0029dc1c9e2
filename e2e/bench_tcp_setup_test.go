//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
)

// The TCP benchmark runs from a Pod of web to a Pod of api.
const (
	tcpNode   = "worker-1"
	tcpClient = "n1/web-0"
	tcpServer = "n1/api-0"
	tcpPort   = 8080
	// Only api would allow the first, and only web the second.
	portClosedAtEgress  = 8081
	portClosedAtIngress = 8082

	tierReplicas = 2
)

// tier is an app whose Pods are isolated in both directions.
type tier struct {
	app             string
	ingress, egress []grant
}

// grant opens ports to a peer, which is an app or a CIDR.
type grant struct {
	peer, protocol string
	ports          []int
}

func (g grant) isCIDR() bool { return strings.Contains(g.peer, "/") }

// tiers is the policy, from which both its NetworkPolicies and its nftables
// rules are written.
func tiers() []tier {
	tcp := func(peer string, ports ...int) grant { return grant{peer, "tcp", ports} }
	dns, scrape := grant{"dns", "udp", []int{53}}, tcp("metrics", 9090)
	return []tier{
		{
			"web",
			[]grant{scrape, tcp("192.0.2.0/24", 80, 443)},
			[]grant{dns, tcp("dns", 53), tcp("cache", 6379), tcp("198.51.100.0/24", 443), tcp("api", tcpPort, portClosedAtIngress)},
		},
		{
			"api",
			[]grant{scrape, tcp("203.0.113.0/24", 8443), tcp("web", tcpPort, portClosedAtEgress)},
			[]grant{dns, tcp("dns", 53), tcp("cache", 6379), tcp("db", 5432)},
		},
		{"cache", []grant{scrape, tcp("web", 6379), tcp("api", 6379)}, []grant{dns}},
		{"db", []grant{scrape, tcp("api", 5432), tcp("db", 5432)}, []grant{dns, tcp("db", 5432)}},
		{"dns", []grant{{"10.244.0.0/16", "udp", []int{53}}, tcp("10.244.0.0/16", 53)}, []grant{{"192.0.2.53/32", "udp", []int{53}}}},
		{"metrics", []grant{tcp("203.0.113.0/24", 9090)}, []grant{dns, tcp("10.244.0.0/16", 9090)}},
	}
}

// tierAddresses returns the addresses of an app's Pods.
func tierAddresses(app string) (addresses []netip.Addr) {
	for i, t := range tiers() {
		if t.app == app {
			for replica := range tierReplicas {
				addresses = append(addresses, netip.AddrFrom4([4]byte{10, 244, byte(i), byte(10 + replica)}))
			}
		}
	}
	return addresses
}

func tierManifests() string {
	rules := func(side string, grants []grant) string {
		var list strings.Builder
		for _, g := range grants {
			peers := peersOf(g.peer)
			if g.isCIDR() {
				peers = "[{ipBlock: {cidr: " + g.peer + "}}]"
			}
			fmt.Fprintf(&list, "{%s: %s, ports: [", side, peers)
			for _, port := range g.ports {
				fmt.Fprintf(&list, "{protocol: %s, port: %d}, ", strings.ToUpper(g.protocol), port)
			}
			list.WriteString("]}, ")
		}
		return list.String()
	}
	var manifests strings.Builder
	manifests.WriteString("{apiVersion: v1, kind: Node, metadata: {name: " + tcpNode + "}}\n")
	for _, t := range tiers() {
		for replica, address := range tierAddresses(t.app) {
			manifests.WriteString(appPod(fmt.Sprintf("%s-%d", t.app, replica), t.app, tcpNode, address.String()))
		}
		manifests.WriteString(netpol(t.app, t.app, fmt.Sprintf("ingress: [%s], egress: [%s]", rules("from", t.ingress), rules("to", t.egress))))
	}
	return manifests.String()
}

// tierRuleset gives nftables its best case. The first rule accepts an established
// packet for both Pods. A new flow costs each Pod a verdict map and a hash set.
func tierRuleset() string {
	var rules strings.Builder
	rules.WriteString(`table ip pods {
	counter egress_drops {}
	counter ingress_drops {}
	map egress { type ipv4_addr : verdict; }
	map ingress { type ipv4_addr : verdict; }
	chain forward {
		type filter hook forward priority filter
		ct state established,related accept
		ip saddr vmap @egress
		ip daddr vmap @ingress
	}
}
`)
	add := func(kind, format string, args ...any) {
		fmt.Fprintf(&rules, "add %s ip pods %s\n", kind, fmt.Sprintf(format, args...))
	}
	direction := func(app, name, peer string, grants []grant) {
		chain := app + "_" + name
		add("chain", "%s", chain)
		add("set", "%s { type ipv4_addr . inet_proto . inet_service; }", chain)
		add("rule", "%s ip %s . meta l4proto . th dport @%[1]s return", chain, peer)
		for _, g := range grants {
			for _, port := range g.ports {
				if g.isCIDR() {
					add("rule", "%s ip %s %s %s dport %d return", chain, peer, g.peer, g.protocol, port)
				}
				for _, address := range tierAddresses(g.peer) {
					add("element", "%s { %s . %s . %d }", chain, address, g.protocol, port)
				}
			}
		}
		add("rule", "%s counter name %s_drops drop", chain, name)
		for _, address := range tierAddresses(app) {
			add("element", "%s { %s : jump %s }", name, address, chain)
		}
	}
	for _, t := range tiers() {
		direction(t.app, "egress", "daddr", t.egress)
		direction(t.app, "ingress", "saddr", t.ingress)
	}
	return rules.String()
}

// startTiers returns a lab that listens on the closed ports, so that only policy
// can keep a client out.
func startTiers(b *testing.B) *testLab {
	l := startLab(b, tierManifests())
	l.listen(tcpServer, portClosedAtEgress)
	l.listen(tcpServer, portClosedAtIngress)
	return l
}

// tiersUnderAgent returns a lab whose agent enforces the policy.
func tiersUnderAgent(b *testing.B) *testLab {
	l := startTiers(b)
	for port, hook := range map[uint16]string{portClosedAtEgress: "pod_egress", portClosedAtIngress: "pod_ingress"} {
		l.blocked(tcpClient, tcpServer, port)
		if got := l.events(fmt.Sprintf("verdict=drop dport=%d", port))[0].Hook; got != hook {
			b.Fatalf("port %d was dropped at %s, want %s", port, got, hook)
		}
	}
	return l
}

// tiersUnpoliced returns the same lab without its agent and hooks.
func tiersUnpoliced(b *testing.B) *testLab {
	l := startTiers(b)
	l.unhook(tcpNode)
	l.connect(tcpClient, tcpServer, portClosedAtEgress)
	l.connect(tcpClient, tcpServer, portClosedAtIngress)
	return l
}

// unhook ends a node's agent and removes its hooks.
func (l *testLab) unhook(node string) {
	l.t.Helper()
	if l.tcxPrograms(node) == 0 {
		l.t.Fatal("found no hooks before uninstall")
	}
	check(l.t, l.KillAgent(l.t.Context(), node))
	succeed(l.t, "lab", "exec", "--lab", l.Name(), "node/"+node, "--", "juneau-node", "uninstall")
	if n := l.tcxPrograms(node); n != 0 {
		l.t.Fatalf("%d hooks are left after uninstall", n)
	}
}

// tiersUnderNftables returns the same lab with nftables in place of the hooks.
func tiersUnderNftables(b *testing.B) *testLab {
	l := tiersUnpoliced(b)
	nft := func(input string, args ...string) string {
		cmd := juneauTop(b, append([]string{"lab", "exec", "--lab", l.Name(), "node/" + tcpNode, "--", "nft"}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		r := run(b, cmd)
		if r.status != 0 {
			b.Fatalf("nft %s: %s", strings.Join(args, " "), r.stderr)
		}
		return r.stdout
	}
	nft(tierRuleset(), "-f", "-")
	for port, counter := range map[uint16]string{portClosedAtEgress: "egress_drops", portClosedAtIngress: "ingress_drops"} {
		if _, err := l.dial("tcp", tcpClient, tcpServer, port, 200*time.Millisecond); err == nil {
			b.Fatalf("nftables let a client reach port %d", port)
		}
		if strings.Contains(nft("", "list", "counter", "ip", "pods", counter), "packets 0 ") {
			b.Fatalf("%s did not count the SYN to port %d", counter, port)
		}
	}
	return l
}

func needNftables(b *testing.B) {
	if _, err := exec.LookPath("nft"); err != nil {
		b.Skip("needs nft: apt-get install nftables")
	}
}

// tcxPrograms counts the programs on the node's links.
func (l *testLab) tcxPrograms(node string) (n int) {
	l.t.Helper()
	check(l.t, l.in("node/"+node, func() error {
		links, err := netlink.LinkList()
		if err != nil {
			return err
		}
		for _, device := range links {
			for _, side := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
				attached, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: side})
				if err != nil {
					return err
				}
				n += len(attached.Programs)
			}
		}
		return nil
	}))
	return n
}

// netfilterTracks reports whether netfilter holds a connection anywhere on the path.
func (l *testLab) netfilterTracks() (tracks bool) {
	l.t.Helper()
	for _, name := range []string{tcpClient, "node/" + tcpNode, tcpServer} {
		check(l.t, l.in(name, func() error {
			count, err := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_count")
			tracks = tracks || string(count) != "0\n"
			return err
		}))
	}
	return tracks
}
