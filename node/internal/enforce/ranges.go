//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// rangeTable keeps pod_range_map, by which the programs tell an awaited Pod from an
// address outside the cluster. It is empty while no rule and no way out of the node asks.
type rangeTable struct {
	table[bpf.RangeKey, uint8]

	// current is set while the map has the model's ranges.
	current bool
	// lengths holds the lengths that the ranges have.
	lengths []int
	// outsider is one of the Pods that have an address in no range, or nil.
	outsider *policy.Pod
}

func rangeKey(p netip.Prefix) bpf.RangeKey {
	return bpf.RangeKey{Prefixlen: uint32(128 - p.Addr().BitLen() + p.Bits()), Addr: bpf.AddressOf(p.Masked().Addr())}
}

func podCIDRs(object policy.Object) []netip.Prefix {
	if node, ok := object.(*policy.Node); ok {
		return node.PodCIDRs
	}
	return nil
}

// covers reports whether an address lies in a written range.
func (t *rangeTable) covers(addr netip.Addr) bool {
	return slices.ContainsFunc(t.lengths, func(bits int) bool {
		return bits <= addr.BitLen() && t.entries[rangeKey(netip.PrefixFrom(addr, bits))] != 0
	})
}

// adopt reads an earlier agent's ranges. The key is packed in the kernel and not in Go, so each is decoded.
func (t *rangeTable) adopt(cfg Config, name string) error {
	t.table = newTable[bpf.RangeKey, uint8](cfg, name)
	var (
		key     bpf.RangeKey
		forPods uint8
	)
	entries := t.m.Iterate()
	for entries.Next(&key, &forPods) {
		t.entries[key] = forPods
	}
	if err := entries.Err(); err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	t.measure()
	return nil
}

func (t *rangeTable) measure() {
	t.lengths = nil
	for key, forPods := range t.entries {
		bits := int(key.Prefixlen)
		if key.Addr.Addr().Is4() {
			bits -= 128 - 32
		}
		if forPods != 0 && !slices.Contains(t.lengths, bits) {
			t.lengths = append(t.lengths, bits)
		}
	}
}

// write makes the map hold the wanted entries, and reports whether that changed it.
func (t *rangeTable) write(wanted map[bpf.RangeKey]uint8) (changed bool, err error) {
	defer t.measure()
	return writePrefixes(&t.table, wanted)
}

// writeRanges writes the Pod ranges if a rule or a way out needs them. It follows writeMembers, so that
// a Pod that is heard of together with its node is not awaited in between.
func (s *round) writeRanges() {
	if s.awaits = s.next.hasSet((*compile.Set).RestrictsByClass); !s.awaits && len(s.exitsOf) == 0 {
		return
	}
	t := &s.ranges
	if !t.current || s.allStale {
		wanted := map[bpf.RangeKey]uint8{}
		for cidr, forPods := range s.model.PodRanges() {
			if old, ok := wanted[rangeKey(cidr)]; !ok || old != 0 {
				wanted[rangeKey(cidr)] = flag(forPods)
			}
		}
		var err error
		s.rangesChanged, err = t.write(wanted)
		s.check(err)
		s.rangesChanged = s.rangesChanged && s.awaits
		s.mustBump, t.current = s.mustBump || s.rangesChanged, err == nil && len(t.waiting) == 0
		s.findOutsider()
	}
	if s.awaits && len(t.waiting) > 0 {
		s.check(errors.New(s.cfg.noRoom(t.name, "some Pod ranges, so a new Pod there can get past a Deny until this node hears of it")))
	}
	s.warnOfOutsider()
}

// dropRanges empties the map once the Pods have left the last rule that needed it, and the last way out is closed.
func (s *round) dropRanges() {
	if !s.awaits && len(s.exitsOf) == 0 && len(s.exits.entries) == 0 {
		_, err := s.ranges.write(nil)
		s.check(err)
		s.ranges.current, s.ranges.outsider = false, nil
	}
}

func (s *round) isOutsider(pod *policy.Pod) bool {
	if pod != nil && !s.isChained(pod) {
		return pod.Leased().IsValid() && !s.ranges.covers(pod.Leased())
	}
	return pod != nil && slices.ContainsFunc(pod.Addresses, func(a netip.Addr) bool { return !s.ranges.covers(a) })
}

// findOutsider searches all Pods, unless the outsider still is one.
func (s *round) findOutsider() {
	if old := s.ranges.outsider; old != nil && s.isOutsider(s.model.Pods[old.Name]) {
		return
	}
	s.ranges.outsider = nil
	for _, pod := range s.model.Pods {
		if s.isOutsider(pod) {
			s.ranges.outsider = pod
			return
		}
	}
}

// warnOfOutsider says so if the CNI gives out addresses at which no Pod is awaited.
func (s *round) warnOfOutsider() {
	t := &s.ranges
	if t.outsider != nil {
		s.findOutsider()
	}
	for _, pod := range s.stalePods() {
		if t.outsider == nil && s.isOutsider(pod) {
			t.outsider = pod
		}
	}
	risk := "get past a Deny"
	if !s.awaits {
		risk = "be reached through a NATGateway"
	}
	if t.outsider != nil {
		s.warn(policy.Ref{Kind: policy.KindNode, Name: s.cfg.Node},
			"Pods such as %s have addresses outside every node's podCIDRs and every Subnet, so a new one can %s "+
				"until this node hears of it: add a Subnet of Vpc default for the range that the CNI uses", t.outsider.Name, risk)
	}
}
