package manifest

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// The warnings of reading that leave an answer complete.
const (
	// CodeBlank is a key without a value, or a file without an object.
	CodeBlank policy.Code = "blank"
	// CodeRepeated is a key that is given twice.
	CodeRepeated policy.Code = "repeated"
)

// Warning is something that loads, but is hardly meant or is left out of the model.
type Warning struct {
	Problem
	Code policy.Code
}

// Incomplete reports whether the warning is a caveat to answers from the files.
func (w Warning) Incomplete() bool { return w.Code != CodeBlank && w.Code != CodeRepeated }

// madeUpNode takes the hostNetwork Pods of files that have no node.
const madeUpNode = "made-up"

// privateRanges are where a cluster's Pods may be, if the files do not say.
func privateRanges() []netip.Prefix {
	return []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"),
		netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"),
	}
}

// Offline returns a model to answer questions from, and what that model does not know.
// Unlike in [Bundle.Model], each hostNetwork Pod has a node with an address.
func (b *Bundle) Offline() (*policy.Model, policy.Gaps) {
	m, gaps := b.Model(), b.gaps()
	// No real host has an address of this range, which is kept for benchmarks.
	addr := netip.MustParseAddr("198.18.0.0")
	for _, name := range slices.Sorted(maps.Keys(m.HostPods)) {
		pod := *m.HostPods[name]
		pod.Node = cmp.Or(pod.Node, madeUpNode)
		m.Put(&pod)
		if node := *cmp.Or(m.Nodes[pod.Node], &policy.Node{Name: pod.Node}); len(node.Addresses) == 0 {
			addr = addr.Next()
			node.Addresses, gaps.Nodes[node.Name] = []netip.Addr{addr}, true
			m.Put(&node)
		}
	}
	return m, gaps
}

func (b *Bundle) gaps() policy.Gaps {
	gaps := policy.Gaps{Unenforced: map[policy.Ref][]policy.Caveat{}, Addresses: b.madeUp, Nodes: map[string]bool{}}
	for _, w := range b.Warnings {
		if caveat := (policy.Caveat{Code: w.Code, Message: w.String()}); w.Code == policy.CodeNotEnforced {
			gaps.Unenforced[w.Object] = append(gaps.Unenforced[w.Object], caveat)
		} else if w.Incomplete() {
			gaps.Omitted = append(gaps.Omitted, caveat)
		}
	}
	return gaps
}
