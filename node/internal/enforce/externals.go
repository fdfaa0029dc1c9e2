//go:build linux

package enforce

import (
	"errors"
	"fmt"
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

// noteExternal names an address of Vpc default by its owner, which may be nil, and records whether it is in conflict.
func (s *round) noteExternal(key bpf.Address, owner *policy.External) {
	addr := key.Addr()
	disputed := owner == nil && len(s.model.ExternalsAt(addr)) > 0
	s.cfg.Names.SetExternal(addr, owner, disputed, s.now)
	switch i, listed := slices.BinarySearchFunc(s.conflicts, addr, func(a bpf.Address, b netip.Addr) int { return a.Addr().Compare(b) }); {
	case disputed && !listed:
		s.conflicts = slices.Insert(s.conflicts, i, key)
	case !disputed && listed:
		s.conflicts = slices.Delete(s.conflicts, i, i+1)
	}
}

// reportConflicts names the Externals of the first few addresses that are in conflict, and counts the other addresses.
func (s *round) reportConflicts() {
	named := 0
	for i, key := range s.conflicts {
		if named >= maxNamed {
			s.check(fmt.Errorf("and %d more addresses of machines or remote Pods are in conflict, and grant nothing", len(s.conflicts)-i))
			return
		}
		addr := key.Addr()
		claims := slices.SortedFunc(slices.Values(s.model.ExternalsAt(addr)), func(a, b *policy.External) int { return a.Ref().Compare(b.Ref()) })
		for _, x := range claims[:min(len(claims), maxNamed)] {
			s.fail(x.Ref(), errors.New(s.model.DescribeConflict(x, addr)))
			named++
		}
	}
}
