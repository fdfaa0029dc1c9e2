//go:build linux

// Package neighbour finds out about the other programs that shape a node's Pod
// network: policy engines, the primary CNI, and the runtime that should run juneau-cni.
package neighbour

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// signs is what an engine leaves in the node's kernel, where CAP_NET_ADMIN can read it.
type signs struct {
	engine string
	// chain is in the filter table of iptables or ip6tables.
	chain string
	// tables are those of nftables.
	tables []string
	// sets are prefixes of ipsets. They give away an engine that uses legacy
	// iptables, whose chains only CAP_NET_RAW can read.
	sets []string
	link string
}

var known = []signs{
	{engine: "Antrea", link: "antrea-gw0"},
	{engine: "Azure NPM", chain: "AZURE-NPM", sets: []string{"azure-npm-"}},
	{engine: "Calico", chain: "cali-FORWARD", tables: []string{"calico"}, sets: []string{"cali40", "cali60"}, link: "bpfin.cali"},
	{engine: "Cilium", link: "cilium_host"},
	{engine: "kindnet", tables: []string{"kindnet-network-policies"}},
	{engine: "kube-network-policies", tables: []string{"kube-network-policies"}},
	// k3s has this one built in.
	{
		engine: "kube-router", chain: "KUBE-ROUTER-FORWARD", tables: []string{"kube-router-filter-ipv4", "kube-router-filter-ipv6"},
		sets: []string{"KUBE-SRC-", "KUBE-DST-", "inet6:KUBE-SRC-", "inet6:KUBE-DST-"},
	},
	{engine: "OVN-Kubernetes", link: "ovn-k8s-mp0"},
}

// maxEnginesAge keeps consoles, which ask every second, from searching each time.
const maxEnginesAge = 10 * time.Second

// Engines finds the other NetworkPolicy engines of the node. The zero value is
// ready, and is safe for concurrent use.
type Engines struct {
	mu       sync.Mutex
	searched time.Time
	found    []*nodev1.PolicyEngine
}

// List returns the engines that show a sign in the caller's network namespace, by name.
func (e *Engines) List() []*nodev1.PolicyEngine {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.searched) > maxEnginesAge {
		e.found, e.searched = search(), time.Now()
	}
	return e.found
}

// search takes what cannot be read for absent, since a kernel may lack nftables or
// ipsets. It asks for chains by name: kube-proxy may have a hundred thousand.
func search() (found []*nodev1.PolicyEngine) {
	var nft nftables.Conn
	tables, _ := nft.ListTables()
	sets := ipsetNames()
	evidence := func(s signs) string {
		for _, table := range tables {
			if slices.Contains(s.tables, table.Name) {
				return "nftables table " + table.Name
			}
			if table.Name == "filter" && s.chain != "" {
				if _, err := nft.ListChain(table, s.chain); err == nil {
					return "chain " + s.chain
				}
			}
		}
		for _, set := range sets {
			if slices.ContainsFunc(s.sets, func(prefix string) bool { return strings.HasPrefix(set, prefix) }) {
				return "ipset " + strings.ToValidUTF8(set, "?")
			}
		}
		if s.link != "" {
			if _, err := netlink.LinkByName(s.link); err == nil {
				return "interface " + s.link
			}
		}
		return ""
	}
	for _, s := range known {
		if seen := evidence(s); seen != "" {
			found = append(found, &nodev1.PolicyEngine{Name: s.engine, Evidence: seen})
		}
	}
	return found
}

// ipsetNames lists the ipsets without their members, which the library cannot leave out.
func ipsetNames() (names []string) {
	const namesOnly = 1 << 1 // IPSET_FLAG_LIST_SETNAME
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_IPSET<<8|nl.IPSET_CMD_LIST, unix.NLM_F_DUMP)
	req.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET, Version: nl.NFNETLINK_V0})
	req.AddData(nl.NewRtAttr(nl.IPSET_ATTR_PROTOCOL, nl.Uint8Attr(nl.IPSET_PROTOCOL)))
	req.AddData(&nl.Uint32Attribute{Type: nl.IPSET_ATTR_FLAGS | nl.NLA_F_NET_BYTEORDER, Value: namesOnly})
	messages, _ := req.Execute(unix.NETLINK_NETFILTER, 0)
	for _, message := range messages {
		attrs, _ := nl.ParseRouteAttr(message[nl.SizeofNfgenmsg:])
		for _, attr := range attrs {
			if attr.Attr.Type == nl.IPSET_ATTR_SETNAME {
				names = append(names, unix.ByteSliceToString(attr.Value))
			}
		}
	}
	return names
}
