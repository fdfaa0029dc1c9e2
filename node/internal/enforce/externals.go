//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func inDefaultVpc(addr netip.Addr) bpf.VpcAddress {
	return bpf.VpcAddress{VpcId: defaultVpcID, Addr: bpf.AddressOf(addr)}
}

// isExternal reports whether a member is an External, which has a class and no Pod's id.
func isExternal(member bpf.Member) bool { return member.PodId == 0 }

// isUnselected reports whether a member is an External that no rule of the node tells from a bare address.
func isUnselected(member bpf.Member) bool { return isExternal(member) && member.ClassId == 0 }

// markExternal has the next Sync look at an External's addresses.
func (e *Enforcer) markExternal(x *policy.External) {
	for _, addr := range x.Addresses {
		e.staleAddrs[inDefaultVpc(addr)] = 0
	}
}

// markClaimed has the next Sync look at those addresses of a Node or a Service that an External claims too.
func (e *Enforcer) markClaimed(addrs []netip.Addr) {
	for _, addr := range addrs {
		if len(e.model.ExternalsAt(addr)) > 0 {
			e.staleAddrs[inDefaultVpc(addr)] = 0
		}
	}
}

// markExternals marks all Externals if everything is stale, and else those in a podCIDR that has come or gone.
func (s *round) markExternals() {
	if s.allStale || len(s.movedCIDRs) > 0 {
		for x := range s.model.AllExternals {
			if s.allStale || slices.ContainsFunc(x.Addresses, func(addr netip.Addr) bool { return holds(s.movedCIDRs, addr) }) {
				s.markExternal(x)
			}
		}
	}
	s.movedCIDRs = nil
}

func holds(cidrs []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(addr) })
}

// externalAt returns the External that owns an address, or nil.
func (s *round) externalAt(key bpf.VpcAddress) *policy.External {
	if key.VpcId != defaultVpcID {
		return nil
	}
	return s.model.ExternalAt(key.Addr.Addr())
}

// contendersAt returns the Externals that dispute an address, or nil.
func (s *round) contendersAt(key bpf.VpcAddress) []*policy.External {
	if key.VpcId != defaultVpcID {
		return nil
	}
	return s.model.Contenders(key.Addr.Addr())
}

// noteExternal names an address of Vpc default by its owner, which may be nil, and records whether it is in conflict.
func (s *round) noteExternal(addr netip.Addr, owner *policy.External) {
	disputed := owner == nil && len(s.model.ExternalsAt(addr)) > 0
	s.cfg.Names.SetExternal(addr, owner, disputed, s.now)
	if disputed == s.conflicts[addr] {
		return
	}
	if disputed {
		s.conflicts[addr] = true
	} else {
		delete(s.conflicts, addr)
	}
	if len(s.firstConflicts) < maxNamed || addr.Compare(s.firstConflicts[maxNamed-1]) <= 0 {
		s.firstConflicts = nil
	}
}

// reportConflicts names the Externals of the first few addresses that are in conflict, and counts the other addresses.
func (s *round) reportConflicts() {
	if s.firstConflicts == nil {
		s.firstConflicts = lowest(maps.Keys(s.conflicts))
	}
	named, more := 0, len(s.conflicts)
	for _, addr := range s.firstConflicts {
		if named >= maxNamed {
			break
		}
		claims := slices.SortedFunc(slices.Values(s.model.ExternalsAt(addr)), func(a, b *policy.External) int { return a.Ref().Compare(b.Ref()) })
		for _, x := range claims[:min(len(claims), maxNamed)] {
			s.fail(x.Ref(), errors.New(s.model.DescribeConflict(x, addr)))
			named++
		}
		more--
	}
	if more > 0 {
		s.check(fmt.Errorf("and %d more addresses of machines or remote Pods are in conflict, and grant nothing", more))
	}
}

// reportWaitingExternals names the Externals of the first few addresses that have no room, and counts the other addresses.
func (s *round) reportWaitingExternals() {
	count, named := 0, lacking{}
	first := lowest(func(yield func(netip.Addr) bool) {
		for key, member := range s.members.waiting() {
			if isExternal(member) {
				if count++; !yield(key.Addr.Addr()) {
					return
				}
			}
		}
	})
	for _, addr := range first {
		if claims := s.model.ExternalsAt(addr); len(claims) > 0 {
			named.add(s.members.nameOf(inDefaultVpc(addr)), claims[0].Ref())
		}
	}
	s.failLacking(named, "the address, so no selector matches it there")
	if more := count - len(first); more > 0 {
		s.failAll([]policy.Ref{{Kind: policy.KindNode, Name: s.cfg.Node}}, fmt.Sprintf("and %d more addresses of machines or remote Pods have no room", more))
	}
}

// lowest returns up to maxNamed addresses in order. It does not sort the others, which may be those of a whole cluster.
func lowest(addrs iter.Seq[netip.Addr]) (first []netip.Addr) {
	for addr := range addrs {
		if len(first) < maxNamed || addr.Less(first[maxNamed-1]) {
			i, _ := slices.BinarySearchFunc(first, addr, netip.Addr.Compare)
			first = slices.Insert(first[:min(len(first), maxNamed-1)], i, addr)
		}
	}
	return first
}
