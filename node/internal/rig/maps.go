//go:build linux

package rig

import (
	"errors"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// EndpointID returns the id that the programs know a Pod by, even right after a Restart.
func (n *Node) EndpointID(pod policy.PodName) uint32 {
	n.tb.Helper()
	var endpoint bpf.Endpoint
	n.check(n.Datapath.IfindexSubnet.Lookup(n.ifindex(pod), &endpoint))
	return endpoint.Endpoint
}

// Conntrack returns a copy of both families' conntrack entries.
func (n *Node) Conntrack() map[bpf.Flow]bpf.CtEntry {
	n.tb.Helper()
	all := entries[bpf.Flow, bpf.CtEntry](n, n.Datapath.PolicyCt6Map)
	for key, entry := range entries[bpf.CtKey, bpf.CtEntry](n, n.Datapath.PolicyCtMap) {
		all[key.Flow()] = entry
	}
	return all
}

// Translations returns a copy of ct_map.
func (n *Node) Translations() map[bpf.CtKey]bpf.NatEntry {
	n.tb.Helper()
	return entries[bpf.CtKey, bpf.NatEntry](n, n.Datapath.CtMap)
}

// place returns the table of a flow's family, and the flow as a key of it.
func (n *Node) place(flow bpf.Flow) (table *ebpf.Map, key any) {
	if flow.Daddr.Addr().Is4() {
		return n.Datapath.PolicyCtMap, flow.CtKey()
	}
	return n.Datapath.PolicyCt6Map, flow
}

// Tracks reports whether a flow has a conntrack entry.
func (n *Node) Tracks(flow bpf.Flow) bool {
	table, key := n.place(flow)
	return table.Lookup(key, new(bpf.CtEntry)) == nil
}

// Untrack deletes a flow's entry behind the programs' back.
func (n *Node) Untrack(flow bpf.Flow) {
	n.tb.Helper()
	table, key := n.place(flow)
	n.check(table.Delete(key))
}

// SetIdle makes a flow's entry, if it has one, have seen its last packet that long ago.
func (n *Node) SetIdle(flow bpf.Flow, d time.Duration) {
	n.tb.Helper()
	var entry bpf.CtEntry
	if table, key := n.place(flow); table.Lookup(key, &entry) == nil {
		entry.LastSeenNs = uint64(bpfmap.Now() - d)
		n.check(table.Put(key, &entry))
	}
}

// Rewrite changes every conntrack entry.
func (n *Node) Rewrite(change func(*bpf.CtEntry)) {
	n.tb.Helper()
	rewrite[bpf.CtKey](n, n.Datapath.PolicyCtMap, change)
	rewrite[bpf.Flow](n, n.Datapath.PolicyCt6Map, change)
}

// Age makes every conntrack entry and recorded fragment older by d, which stands
// in for waiting that long.
func (n *Node) Age(d time.Duration) {
	n.tb.Helper()
	n.Rewrite(func(entry *bpf.CtEntry) { entry.LastSeenNs -= uint64(d) })
	rewrite[bpf.CtKey](n, n.Datapath.CtMap, func(entry *bpf.NatEntry) { entry.LastSeenNs -= uint64(d) })
	older := func(entry *bpf.FragEntry) { entry.LastSeenNs -= uint64(d) }
	rewrite[bpf.FragKey](n, n.Datapath.Ipv4FragMap, older)
	rewrite[bpf.Frag6Key](n, n.Datapath.Ipv6FragMap, older)
}

// Forget empties the conntrack and fragment maps.
func (n *Node) Forget() {
	n.tb.Helper()
	dp := n.Datapath
	for _, m := range []*ebpf.Map{dp.PolicyCtMap, dp.PolicyCt6Map, dp.PolicyCtUseMap, dp.CtMap, dp.Ipv4FragMap, dp.Ipv6FragMap} {
		// The next key is taken first, since a search from a deleted one starts over.
		key, next := make([]byte, m.KeySize()), make([]byte, m.KeySize())
		err := m.NextKey(nil, key)
		for ; err == nil; key, next = next, key {
			err = m.NextKey(key, next)
			n.check(m.Delete(key))
		}
		if !errors.Is(err, ebpf.ErrKeyNotExist) {
			n.check(err)
		}
	}
}

// RuleEntries counts the entries of the maps that hold rules, by map name.
func (n *Node) RuleEntries() map[string]int {
	n.tb.Helper()
	return map[string]int{
		"policy_layer_map": len(entries[uint64, bpf.Layer](n, n.Datapath.PolicyLayerMap)),
		"policy_rule_map":  len(n.Rules()),
		"policy_peer_map":  len(entries[bpf.PeerKey, bpf.RuleBitmap](n, n.Datapath.PolicyPeerMap)),
		"policy_peer6_map": len(entries[bpf.Peer6Key, bpf.RuleBitmap](n, n.Datapath.PolicyPeer6Map)),
		"policy_port_map":  len(entries[bpf.PortKey, bpf.RuleBitmap](n, n.Datapath.PolicyPortMap)) + len(entries[bpf.PortKey, bpf.RuleBitmap](n, n.Datapath.PolicySinglePortMap)),
		"policy_class_map": len(entries[bpf.ClassKey, bpf.RuleBitmap](n, n.Datapath.PolicyClassMap)),
	}
}

// Rules returns a copy of policy_rule_map.
func (n *Node) Rules() map[bpf.RuleKey]bpf.Rule {
	n.tb.Helper()
	return entries[bpf.RuleKey, bpf.Rule](n, n.Datapath.PolicyRuleMap)
}

func rewrite[K comparable, V any](n *Node, m *ebpf.Map, change func(*V)) {
	n.tb.Helper()
	for key, value := range entries[K, V](n, m) {
		change(&value)
		n.check(m.Put(&key, &value))
	}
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
	n.check(it.Err())
	return all
}
