package reach

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

const stateAddresses = "state status.podIP, or give the Pods' range as Subnet default"

// Qualify sets the caveats of an answer from files. It moves Pods within the model, and puts them back.
func (a *Answer) Qualify(m *policy.Model, gaps policy.Gaps) {
	a.Caveats = gaps.Caveats(m, func(p *policy.ClusterPolicy) bool {
		return slices.ContainsFunc(slices.Concat(a.From.Ends, a.To.Ends), func(e End) bool {
			return e.Service != nil || e.Pod != nil && p.Subject.Pods.Matches(labels.Set(e.Pod.Labels)) && m.SelectsNamespace(p.Subject, e.Pod.Name.Namespace())
		})
	})
	add := func(format string, args ...any) {
		if caveat := (policy.Caveat{Code: policy.CodeMadeUp, Message: fmt.Sprintf(format, args...)}); !slices.Contains(a.Caveats, caveat) {
			a.Caveats = append(a.Caveats, caveat)
		}
	}
	for _, c := range a.Cases {
		for _, end := range []End{c.From, c.To} {
			if end.Node != nil && gaps.Nodes[end.Node.Name] {
				add("the address of %s, %s, is made up: add the Node, since rules go by its address and a Pod admits its own node", end, end.Addr)
			}
		}
		if c.turnsOnLease {
			add("the leased address of %s is not known, and the backends of %s have rules that go by address", c.From, c.To)
		}
		targets := []Backend{{End: c.To, Port: c.Port}}
		if c.To.Service != nil {
			targets = c.Backends
		}
		for _, to := range targets {
			for _, dir := range policy.Directions() {
				if pod, addr := turningAddress(m, gaps, c.From, to, dir); pod != nil {
					add("the address of %s, %s, is made up, and at %s the verdict would differ: %s", pod.Name, pod.Address(policy.FamilyOf(addr)), addr, stateAddresses)
				}
			}
		}
	}
}

// turningAddress looks for an address that the peer of one direction may really have, and that turns the verdict.
func turningAddress(m *policy.Model, gaps policy.Gaps, from End, to Backend, dir policy.Direction) (*policy.Pod, netip.Addr) {
	ends := [2]End{from, to.End}
	peer, judge := &ends[0], ends[1]
	if dir == policy.Egress {
		peer, judge = &ends[1], ends[0]
	}
	pod, family := peer.Pod, policy.FamilyOf(peer.Addr)
	if pod == nil || judge.Pod == nil || pod == judge.Pod || gaps.Addresses[pod.Name] == nil {
		return nil, netip.Addr{}
	}
	candidates := map[netip.Addr]bool{}
	for rule := range policy.RulesIn(m.IntendedLayers(judge.Pod, dir)) {
		for _, block := range dividing(rule, to.Port, gaps.Addresses[pod.Name]) {
			// One address on either side of each edge of the block, and one of each range.
			for _, part := range append([]netip.Prefix{block}, gaps.Addresses[pod.Name]...) {
				last := lastOf(part)
				for _, addr := range []netip.Addr{part.Addr().Prev(), part.Addr(), last, last.Next()} {
					candidates[addr] = true
				}
			}
		}
	}
	if len(candidates) == 0 {
		return nil, netip.Addr{}
	}
	defer m.Put(pod)
	rank := Explain(m, ends[0], ends[1], to.Port, false).rank()
	for _, addr := range slices.SortedFunc(maps.Keys(candidates), netip.Addr.Compare) {
		possible := slices.ContainsFunc(gaps.Addresses[pod.Name], func(r netip.Prefix) bool { return r.Contains(addr) })
		if !possible || policy.FamilyOf(addr) != family || addr == judge.Addr {
			continue
		}
		moved := *pod
		moved.Addresses = []netip.Addr{addr}
		m.Put(&moved)
		if *peer = PodEnd(&moved); Explain(m, ends[0], ends[1], to.Port, false).rank() != rank {
			return pod, addr
		}
	}
	return nil, netip.Addr{}
}

// lastOf returns the highest address of a range.
func lastOf(p netip.Prefix) netip.Addr {
	bytes := p.Addr().AsSlice()
	for bit := p.Bits(); bit < p.Addr().BitLen(); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

// dividing returns the CIDRs of a rule that hold some addresses of the ranges, and not all of that family.
// It returns none if the rule is about other ports. The zero Port stands for all.
func dividing(rule *policy.Rule, port Port, ranges []netip.Prefix) (blocks []netip.Prefix) {
	covers := func(p policy.Port) bool {
		return !p.Protocol.HasPorts() || p.Protocol == port.Protocol && (p.To == 0 || p.From <= port.Number && port.Number <= p.To)
	}
	if port != (Port{}) && len(rule.Ports) > 0 && !slices.ContainsFunc(rule.Ports, covers) {
		return nil
	}
	for _, peer := range rule.Peers {
		for _, block := range append([]netip.Prefix{peer.CIDR}, peer.Except...) {
			exceeds := func(r netip.Prefix) bool {
				return r.Addr().Is4() == block.Addr().Is4() && (!block.Overlaps(r) || block.Bits() > r.Bits())
			}
			if slices.ContainsFunc(ranges, block.Overlaps) && slices.ContainsFunc(ranges, exceeds) {
				blocks = append(blocks, block)
			}
		}
	}
	return blocks
}

// Caveats returns those of an answer from files about many Pods, on one port or, given the zero Port, on all.
// Unlike [Answer.Qualify], it does not find out whether a rule by address turns any verdict.
func Caveats(m *policy.Model, gaps policy.Gaps, pods []*policy.Pod, port Port) []policy.Caveat {
	caveats := gaps.Caveats(m, nil)
	var kinds [][]netip.Prefix
	for _, pod := range pods {
		ranges := gaps.Addresses[pod.Name]
		if ranges != nil && !slices.ContainsFunc(kinds, func(known []netip.Prefix) bool { return slices.Equal(known, ranges) }) {
			kinds = append(kinds, ranges)
		}
	}
	if len(kinds) == 0 {
		return caveats
	}
	var owners []policy.Ref
	var example netip.Prefix
	objects := m.PolicyObjects()
	slices.SortFunc(objects, func(a, b policy.Object) int { return a.Ref().Compare(b.Ref()) })
	for _, object := range objects {
		rules, _ := policy.RulesOf(object)
		for _, rule := range slices.Concat(rules[policy.Ingress].List, rules[policy.Egress].List) {
			for _, ranges := range kinds {
				if blocks := dividing(&rule, port, ranges); len(blocks) > 0 {
					example, owners = cmp.Or(example, blocks[0]), append(owners, object.Ref())
					break
				}
			}
		}
	}
	if owners = slices.Compact(owners); len(owners) == 0 {
		return caveats
	}
	message := fmt.Sprintf("the Pods' addresses are made up, and the real ones may or may not lie in %s of %s", example, policy.Describe(owners[0]))
	if len(owners) > 1 {
		message += ", or in ranges of " + text.Count(len(owners)-1, "other object")
	}
	return append(caveats, policy.Caveat{Code: policy.CodeMadeUp, Message: message + ": " + stateAddresses})
}
