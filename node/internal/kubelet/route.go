//go:build linux

package kubelet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// protocol marks the agent's rules and routes. The kernel assigns the number to nobody.
	protocol = 74
	// A probed port has a rule that leads to its Pod's table, and after it one that refuses.
	// So a probe fails, and goes nowhere else, once the Pod's route has gone with its veth.
	leadPriority, refusePriority = 74, 75
	// idlePriority is that of the zero rule.
	idlePriority = 76
	// firstTable plus the index of a Pod's veth is the number of its table.
	firstTable = 0x4a000000
)

// hop is the one route in a Pod's table. The zero value refuses.
type hop struct {
	table, device int
	// via is the Pod's leased address, which unlike its own is unique on a bridge.
	via netip.Addr
}

// rule matches the TCP that the node itself sends to an address and port. Without a table it refuses.
//
// The zero rule matches all TCP and does nothing. The kernel reads the ports of arriving packets for its
// routing only while some rule that is not for "lo" names a protocol. Without them, rp_filter drops a probe's reply.
type rule struct {
	to    netip.AddrPort
	table int
}

func (r rule) netlink() *netlink.Rule {
	out := netlink.NewRule()
	out.Family, out.Protocol, out.IPProto = unix.AF_INET, protocol, unix.IPPROTO_TCP
	if r == (rule{}) {
		out.Priority, out.Type = idlePriority, unix.FR_ACT_NOP
		return out
	}
	out.IifName = "lo"
	out.Dst, out.Dport = netlink.NewIPNet(r.to.Addr().AsSlice()), netlink.NewRulePortRange(r.to.Port(), r.to.Port())
	out.Priority, out.Table = leadPriority, r.table
	if r.table == 0 {
		out.Priority, out.Type = refusePriority, unix.FR_ACT_UNREACHABLE
	}
	return out
}

func defaultRoute(table int) *netlink.Route {
	return &netlink.Route{Table: table, Protocol: protocol, Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}}
}

// listRules returns the agent's rules that the kernel has.
func listRules() (map[rule]bool, error) {
	all, err := netlink.RuleList(unix.AF_INET)
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		all, err = netlink.RuleList(unix.AF_INET)
	}
	// A kernel without policy routing has no rules.
	if err != nil && !errors.Is(err, unix.EAFNOSUPPORT) && !errors.Is(err, unix.EOPNOTSUPP) {
		return nil, fmt.Errorf("list the node's routing rules: %w", err)
	}
	rules := map[rule]bool{}
	for _, r := range all {
		switch {
		case r.Protocol != protocol:
		case r.Priority == idlePriority:
			rules[rule{}] = true
		case r.Dst != nil && r.Dport != nil:
			addr, _ := netip.AddrFromSlice(r.Dst.IP)
			rules[rule{netip.AddrPortFrom(addr.Unmap(), r.Dport.Start), r.Table}] = true
		}
	}
	return rules, nil
}

// writePaths makes the agent's rules and tables those of paths, and returns what failed for each.
// Its error is of what concerns no single path.
func writePaths(paths map[netip.AddrPort]hop) (map[netip.AddrPort]error, error) {
	stale, err := listRules()
	failed, tables := map[netip.AddrPort]error{}, map[int]bool{}
	keep := func(r rule) error {
		if stale[r] {
			delete(stale, r)
			return nil
		}
		return netlink.RuleAdd(r.netlink())
	}
	if err == nil && len(paths) > 0 {
		err = keep(rule{})
	}
	for to, h := range paths {
		if err != nil {
			failed[to] = err
			continue
		}
		if failed[to] = keep(rule{to: to}); h.table == 0 {
			continue
		}
		// The rule comes before the route, since a table is found again only by its rules.
		route := defaultRoute(h.table)
		route.LinkIndex, route.Gw, route.Flags = h.device, h.via.AsSlice(), unix.RTNH_F_ONLINK
		failed[to], tables[h.table] = errors.Join(failed[to], keep(rule{to, h.table}), netlink.RouteReplace(route)), true
	}
	if err != nil {
		return failed, err
	}
	for r := range stale {
		err = errors.Join(err, removeRule(r, r.table != 0 && !tables[r.table]))
	}
	return failed, err
}

func removeRule(r rule, withTable bool) error {
	if withTable {
		if err := netlink.RouteDel(defaultRoute(r.table)); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("remove the route for probes of %s: %w", r.to, err)
		}
	}
	if err := netlink.RuleDel(r.netlink()); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove the rule for probes of %s: %w", r.to, err)
	}
	return nil
}

// RemoveRoutes deletes the rules and routes of all probes.
func RemoveRoutes() error {
	_, err := writePaths(nil)
	return err
}
