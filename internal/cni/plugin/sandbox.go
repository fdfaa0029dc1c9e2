//go:build linux

package plugin

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"runtime"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// sandbox is a Pod's network namespace and the interface in it.
type sandbox struct {
	ns   netns.NsHandle
	nl   *netlink.Handle
	link netlink.Link
}

func openSandbox(path, ifname string) (*sandbox, error) {
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return nil, types.NewError(types.ErrInvalidNetNS, "open the network namespace "+path, err.Error())
	}
	s := &sandbox{ns: ns}
	if s.nl, err = netlink.NewHandleAt(ns, unix.NETLINK_ROUTE); err != nil {
		ns.Close()
		return nil, types.NewError(types.ErrInvalidNetNS, "enter the network namespace "+path, err.Error())
	}
	if s.link, err = s.nl.LinkByName(ifname); err != nil {
		s.close()
		return nil, fmt.Errorf("find %s in %s: %w", ifname, path, err)
	}
	return s, nil
}

func (s *sandbox) close() {
	s.nl.Close()
	s.ns.Close()
}

// hostVeth returns the interface's other end. It asks the kernel, since a
// result may list a bridge, an ifb device or nothing at all.
func (s *sandbox) hostVeth() (netlink.Link, error) {
	inner := s.link.Attrs()
	unseen := func(cause string) error {
		return types.NewError(types.ErrInvalidNetworkConfig,
			fmt.Sprintf("policy cannot be enforced: the Pod's %s is %s, and the hooks need a veth that ends on the node", inner.Name, cause),
			"use a primary plugin that makes one, such as ptp or bridge, or uninstall Juneau from this node")
	}
	if kind := s.link.Type(); kind != "veth" {
		return nil, unseen("of type " + kind)
	}
	const elsewhere = "a veth into another namespace"
	outer, err := netlink.LinkByIndex(inner.ParentIndex)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, unseen(elsewhere)
	}
	if err != nil {
		return nil, fmt.Errorf("find the peer of %s: %w", inner.Name, err)
	}
	// An index is unique only within a namespace, so the link must lead back here.
	// The kernel gave the namespace an id, at the latest, to describe that link.
	id, err := netlink.GetNetNsIdByFd(int(s.ns))
	if err != nil {
		return nil, fmt.Errorf("identify the Pod's network namespace: %w", err)
	}
	if a := outer.Attrs(); outer.Type() != "veth" || id < 0 || a.NetNsID != id || a.ParentIndex != inner.Index {
		return nil, unseen(elsewhere)
	}
	return outer, nil
}

// addresses returns the interface's addresses, but for IPv6 link-local ones.
func (s *sandbox) addresses() ([]netip.Prefix, error) {
	all, err := s.nl.AddrList(s.link, netlink.FAMILY_ALL)
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		all, err = s.nl.AddrList(s.link, netlink.FAMILY_ALL)
	}
	if err != nil {
		return nil, fmt.Errorf("list the addresses of %s: %w", s.link.Attrs().Name, err)
	}
	var addresses []netip.Prefix
	for _, a := range all {
		if p := toPrefix(a.IPNet); p.Addr().Is4() || !p.Addr().IsLinkLocalUnicast() {
			addresses = append(addresses, p)
		}
	}
	return addresses, nil
}

// podAddresses returns the interface's address in each family that it has, IPv4
// first. Of several it takes the first one reported, as the kubelet does.
func (s *sandbox) podAddresses(reported []netip.Prefix) ([]netip.Addr, error) {
	held, err := s.addresses()
	var addresses []netip.Addr
	for _, p := range slices.Concat(reported, held) {
		sameFamily := func(a netip.Addr) bool { return a.BitLen() == p.Addr().BitLen() }
		if slices.Contains(held, p) && !slices.ContainsFunc(addresses, sameFamily) {
			addresses = append(addresses, p.Addr())
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses, err
}

// setIPv6 turns IPv6 on or off for the interface. Off, it has no IPv6 addresses or routes.
func (s *sandbox) setIPv6(on bool) error {
	disable := "1"
	if on {
		disable = "0"
	}
	// Netlink cannot set this, and /proc/sys/net shows the namespace of the thread.
	done := make(chan error)
	go func() {
		// Never unlocked, so that the thread ends with the goroutine.
		runtime.LockOSThread()
		err := netns.Set(s.ns)
		if err == nil {
			err = os.WriteFile("/proc/sys/net/ipv6/conf/"+s.link.Attrs().Name+"/disable_ipv6", []byte(disable), 0o644)
		}
		done <- err
	}()
	// The kernel may have no IPv6.
	if err := <-done; !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
