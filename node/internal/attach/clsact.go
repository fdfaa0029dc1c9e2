//go:build linux

package attach

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
)

const (
	filterName = "juneau"
	// The lowest priority runs first. BPF filters can share one, and then the
	// newest runs first.
	filterPriority = 1
	// Far from handle 1, which other programs replace without looking.
	firstHandle = 0x4a55
)

// placeFilter makes prog the first filter at a point, and reports whether it had
// to change anything. At no moment is the point without a filter that it had.
func placeFilter(p Point, prog *ebpf.Program, id ebpf.ProgramID) (changed bool, err error) {
	line, err := listFilters(p)
	if err != nil {
		return false, err
	}
	if len(line) == 0 || !isOurs(line[0]) {
		if err := addFilter(p, prog, line); err != nil {
			return false, err
		}
		return true, deleteOurs(line)
	}
	if first, ok := line[0].(*netlink.BpfFilter); !ok || first.Id != int(id) || !first.DirectAction {
		if err := netlink.FilterReplace(newFilter(p, prog, line[0].Attrs().Handle)); err != nil {
			return false, fmt.Errorf("replace the tc filter: %w", err)
		}
		changed = true
	}
	// An agent that was killed while it moved to the front has left two.
	return changed, deleteOurs(line[1:])
}

func addFilter(p Point, prog *ebpf.Program, line []netlink.Filter) error {
	if err := ensureClsact(p); err != nil {
		return err
	}
	handle := uint32(firstHandle)
	for _, f := range line {
		attrs := f.Attrs()
		if attrs.Priority < filterPriority || attrs.Priority == filterPriority && (f.Type() != "bpf" || attrs.Protocol != unix.ETH_P_ALL) {
			return fmt.Errorf("another program's %s filter holds tc priority %d and could let packets past: give it a later priority", f.Type(), attrs.Priority)
		}
	}
	for slices.ContainsFunc(line, func(f netlink.Filter) bool { return f.Attrs().Handle == handle }) {
		handle++
	}
	if err := netlink.FilterAdd(newFilter(p, prog, handle)); err != nil {
		return fmt.Errorf("add a tc filter at priority %d: %w", filterPriority, err)
	}
	return nil
}

// ensureClsact refuses an ingress qdisc, which takes the place of clsact. The
// kernel would accept an egress filter on it, and run that on ingress.
func ensureClsact(p Point) error {
	err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: p.Ifindex, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0),
	}})
	if err == nil {
		return nil
	}
	qdiscs, listErr := dump(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(p.device()) })
	for _, q := range qdiscs {
		switch q.Type() {
		case "clsact":
			return nil
		case "ingress":
			return errors.New("its ingress qdisc leaves no room for clsact: " +
				"remove the Pod's kubernetes.io/egress-bandwidth annotation or whatever else adds the qdisc, or use Linux 6.6 or later")
		}
	}
	return fmt.Errorf("add a clsact qdisc: %w", errors.Join(err, listErr))
}

// removeFilter leaves the qdisc, which another program may be about to use.
func removeFilter(p Point) error {
	line, err := listFilters(p)
	if err != nil {
		return err
	}
	return deleteOurs(line)
}

// removeEmptyClsact removes an interface's clsact qdisc unless a filter uses it.
// Left behind, it would keep an ingress qdisc off the interface.
func removeEmptyClsact(ifindex int) error {
	device := Point{Ifindex: ifindex}.device()
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		if filters, err := dump(func() ([]netlink.Filter, error) { return netlink.FilterList(device, parent) }); err != nil || len(filters) > 0 {
			return err
		}
	}
	qdiscs, err := dump(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(device) })
	if i := slices.IndexFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "clsact" }); i >= 0 {
		err = netlink.QdiscDel(qdiscs[i])
	}
	// The qdisc or its interface may just have gone.
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove the clsact qdisc of interface %d: %w", ifindex, err)
	}
	return nil
}

func deleteOurs(filters []netlink.Filter) error {
	for _, f := range filters {
		if !isOurs(f) {
			continue
		}
		err := netlink.FilterDel(&netlink.BpfFilter{FilterAttrs: *f.Attrs(), Fd: -1})
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete the tc filter: %w", err)
		}
	}
	return nil
}

// listFilters returns a point's filters in the order that a packet meets them.
// An interface that is gone has none.
func listFilters(p Point) ([]netlink.Filter, error) {
	all, err := dump(func() ([]netlink.Filter, error) { return netlink.FilterList(p.device(), p.parent()) })
	if err != nil {
		return nil, fmt.Errorf("list tc filters: %w", err)
	}
	return slices.DeleteFunc(all, func(f netlink.Filter) bool {
		chain := f.Attrs().Chain
		return chain != nil && *chain != 0
	}), nil
}

func dump[T any](list func() ([]T, error)) ([]T, error) {
	for {
		if all, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			return all, err
		}
	}
}

func isOurs(f netlink.Filter) bool {
	b, ok := f.(*netlink.BpfFilter)
	return ok && b.Name == filterName && b.Priority == filterPriority && b.Protocol == unix.ETH_P_ALL
}

func newFilter(p Point, prog *ebpf.Program, handle uint32) *netlink.BpfFilter {
	return &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: p.Ifindex, Parent: p.parent(), Priority: filterPriority, Protocol: unix.ETH_P_ALL, Handle: handle},
		Fd:          prog.FD(), Name: filterName, DirectAction: true,
	}
}

func (p Point) device() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: p.Ifindex}}
}

func (p Point) parent() uint32 {
	if p.Hook == bpf.HookPodIngress {
		return netlink.HANDLE_MIN_EGRESS
	}
	return netlink.HANDLE_MIN_INGRESS
}
