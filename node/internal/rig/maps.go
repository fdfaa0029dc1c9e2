//go:build linux

package rig

import (
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// EndpointID returns the id that the programs know a Pod by, even right after a Restart.
func (n *Node) EndpointID(pod policy.PodName) uint32 {
	n.tb.Helper()
	var endpoint bpf.Endpoint
	if err := n.Datapath.IfindexSubnet.Lookup(n.ifindex(pod), &endpoint); err != nil {
		n.tb.Fatal(err)
	}
	return endpoint.Endpoint
}

// Conntrack returns a copy of policy_ct_map.
func (n *Node) Conntrack() map[bpf.CtKey]bpf.CtEntry {
	n.tb.Helper()
	return entries[bpf.CtKey, bpf.CtEntry](n, n.Datapath.PolicyCtMap)
}

// Age makes every conntrack entry and recorded fragment older by d, which stands
// in for waiting that long.
func (n *Node) Age(d time.Duration) {
	n.tb.Helper()
	for key, entry := range n.Conntrack() {
		entry.LastSeenNs -= uint64(d)
		if err := n.Datapath.PolicyCtMap.Put(&key, &entry); err != nil {
			n.tb.Fatal(err)
		}
	}
	for key, entry := range entries[bpf.FragKey, bpf.FragEntry](n, n.Datapath.Ipv4FragMap) {
		entry.LastSeenNs -= uint64(d)
		n.Do(func() error { return n.Datapath.Ipv4FragMap.Put(key, entry) })
	}
}

// Forget empties the conntrack and fragment maps.
func (n *Node) Forget() {
	n.tb.Helper()
	for key := range n.Conntrack() {
		n.Do(func() error { return n.Datapath.PolicyCtMap.Delete(key) })
	}
	for key := range entries[uint32, int64](n, n.Datapath.PolicyCtUseMap) {
		n.Do(func() error { return n.Datapath.PolicyCtUseMap.Delete(key) })
	}
	for key := range entries[bpf.FragKey, bpf.FragEntry](n, n.Datapath.Ipv4FragMap) {
		n.Do(func() error { return n.Datapath.Ipv4FragMap.Delete(key) })
	}
}

// RuleEntries counts the entries of the maps that hold rules, by map name.
func (n *Node) RuleEntries() map[string]int {
	n.tb.Helper()
	return map[string]int{
		"policy_layer_map": len(entries[uint64, bpf.Layer](n, n.Datapath.PolicyLayerMap)),
		"policy_rule_map":  len(n.Rules()),
		"policy_peer_map":  len(entries[bpf.PeerKey, bpf.RuleBitmap](n, n.Datapath.PolicyPeerMap)),
		"policy_port_map":  len(entries[bpf.PortKey, bpf.RuleBitmap](n, n.Datapath.PolicyPortMap)),
		"policy_class_map": len(entries[bpf.ClassKey, bpf.RuleBitmap](n, n.Datapath.PolicyClassMap)),
	}
}

// Rules returns a copy of policy_rule_map.
func (n *Node) Rules() map[bpf.RuleKey]bpf.Rule {
	n.tb.Helper()
	return entries[bpf.RuleKey, bpf.Rule](n, n.Datapath.PolicyRuleMap)
}

func entries[K comparable, V any](n *Node, m *ebpf.Map) map[K]V {
	n.tb.Helper()
	var (
		key   K
		value V
	)
	all := map[K]V{}
	it := m.Iterate()
	for it.Next(&key, &value) {
		all[key] = value
	}
	if err := it.Err(); err != nil {
		n.tb.Fatal(err)
	}
	return all
}
