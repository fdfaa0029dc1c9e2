package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// Interface is the name of every Pod's and node's link.
	Interface = "eth0"

	bridgeName  = "bridge"
	nodeMTU     = 1500
	vxlanHeader = 50
	// aliasPrefix and a Pod's name tell the agent whose veth a link is.
	aliasPrefix = "juneau:"
)

type sysctl struct{ key, value string }

// baseSysctls undo what a namespace may inherit from the machine, and keep IPv6
// usable but silent: without a link-local address it has nothing to announce.
var baseSysctls = []sysctl{
	{"ipv4/conf/all/rp_filter", "0"},
	{"ipv4/conf/default/rp_filter", "0"},
	{"ipv4/conf/all/send_redirects", "0"},
	{"ipv4/conf/default/send_redirects", "0"},
	{"ipv4/conf/all/accept_redirects", "0"},
	{"ipv4/conf/default/accept_redirects", "0"},
	{"ipv4/conf/all/arp_ignore", "0"},
	{"ipv4/conf/default/arp_ignore", "0"},
	{"ipv4/conf/all/proxy_arp", "0"},
	{"ipv4/conf/default/proxy_arp", "0"},
	{"ipv6/conf/all/forwarding", "0"},
	{"ipv6/conf/default/addr_gen_mode", "1"},
	{"ipv6/conf/default/accept_ra", "0"},
	{"ipv6/conf/default/accept_dad", "0"},
	{"ipv6/conf/default/router_solicitations", "0"},
}

// prepare sets up the current namespace, which is new.
func prepare(extra ...sysctl) error {
	// Forwarding goes first, since writing it resets other settings.
	for _, s := range slices.Concat(extra, baseSysctls) {
		// IPv6 and bridge filtering may be absent from the kernel.
		if err := os.WriteFile("/proc/sys/net/"+s.key, []byte(s.value), 0o644); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_, err := raise("lo")
	return err
}

func raise(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	return link, privileged("bring up "+name, err)
}

func setMTU(name string, mtu int) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetMTU(link, mtu)
	}
	return privileged("set the MTU of "+name, err)
}

// awaitCarrier waits until a link sends. The kernel starts its queue some time
// after the other end has come up.
func awaitCarrier(ctx context.Context, name string) error {
	return poll(ctx, func() (bool, error) {
		link, err := netlink.LinkByName(name)
		return err == nil && link.Attrs().OperState == netlink.OperUp, err
	})
}

// addVeth joins the current namespace to the one mounted at peer, where the
// other end is Interface. Both ends are down.
func addVeth(name string, mtu int, peer string) (netlink.Link, error) {
	ns, err := os.Open(peer)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = name, mtu
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = Interface, netlink.NsFd(ns.Fd())
	return veth, privileged("add veth "+name, netlink.LinkAdd(veth))
}

// configure gives Interface an address and brings it up.
func configure(address netip.Prefix) (netlink.Link, error) {
	link, err := raise(Interface)
	if err != nil {
		return nil, err
	}
	return link, privileged("add address "+address.String(), netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(address)}))
}

func host(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func (f folder) createFabric() error {
	return createNamespace(f.fabricNamespace(), func() error {
		if err := prepare(sysctl{"bridge/bridge-nf-call-iptables", "0"}); err != nil {
			return err
		}
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.Flags = bridgeName, net.FlagUp
		// A snooping bridge sends IGMP of its own.
		return privileged("add a bridge", netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}))
	})
}

func (f folder) createNode(ctx context.Context, n node) error {
	path := f.nodeNamespace(n)
	if err := createNamespace(path, func() error { return prepare(sysctl{"ipv4/ip_forward", "1"}) }); err != nil {
		return err
	}
	return InNamespace(f.fabricNamespace(), func() error {
		port, err := addVeth(n.ID.String(), nodeMTU, path)
		if err != nil {
			return err
		}
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		if err := errors.Join(netlink.LinkSetMaster(port, bridge), netlink.LinkSetUp(port)); err != nil {
			return err
		}
		err = InNamespace(path, func() error {
			if _, err := configure(host(n.Address)); err != nil {
				return err
			}
			return awaitCarrier(ctx, Interface)
		})
		if err != nil {
			return err
		}
		return awaitCarrier(ctx, n.ID.String())
	})
}

// createPod leaves the Pod's own end down, so that it cannot send until
// connectPod, which comes after its hooks.
func (f folder) createPod(name policy.PodName, p pod) error {
	path := f.podNamespace(p)
	if err := createNamespace(path, func() error { return prepare(sysctl{"ipv4/ip_forward", "0"}) }); err != nil {
		return err
	}
	mtu := nodeMTU
	if !p.chained() {
		mtu -= vxlanHeader
	}
	return InNamespace(f.nodeNamespace(p.Node), func() error {
		veth, err := addVeth(p.ID.String(), mtu, path)
		if err != nil {
			return err
		}
		if err := netlink.LinkSetAlias(veth, aliasPrefix+string(name)); err != nil {
			return fmt.Errorf("set the alias of %s: %w", p.ID, err)
		}
		return netlink.LinkSetUp(veth)
	})
}

func (f folder) connectPod(ctx context.Context, p pod) error {
	err := InNamespace(f.podNamespace(p), func() error {
		link, err := configure(p.Address)
		if err != nil {
			return err
		}
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Gw: p.Gateway.AsSlice(), Flags: unix.RTNH_F_ONLINK}
		if err := netlink.RouteAdd(route); err != nil {
			return fmt.Errorf("add the default route via %s: %w", p.Gateway, err)
		}
		return awaitCarrier(ctx, Interface)
	})
	if err != nil {
		return err
	}
	return InNamespace(f.nodeNamespace(p.Node), func() error { return awaitCarrier(ctx, p.ID.String()) })
}

// hop is where a node sends packets for one address.
type hop struct {
	link    string
	gateway netip.Addr // Unset on the last hop.
}

// routes does the work of a CNI plugin: a host route to every other node and
// every chained Pod, so that any address may live on any node.
func (s *state) routes(self node) map[netip.Addr]hop {
	routes := map[netip.Addr]hop{}
	for _, n := range s.Nodes {
		if n != self {
			routes[n.Address] = hop{link: Interface}
		}
	}
	// The host needs a route to a Service before netfilter gets to pick a backend.
	for _, addr := range s.ServiceAddresses {
		routes[addr] = hop{link: Interface}
	}
	for _, p := range s.Pods {
		switch {
		case !p.chained():
		case p.Node == self:
			routes[p.Address.Addr()] = hop{link: p.ID.String()}
		default:
			routes[p.Address.Addr()] = hop{link: Interface, gateway: p.Node.Address}
		}
	}
	return routes
}

// routeProtocol tells the lab's routes from those that a user adds.
const routeProtocol netlink.RouteProtocol = 74

// setRoutes makes the lab's routes in the current namespace exactly these.
func setRoutes(routes map[netip.Addr]hop) error {
	existing, err := dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	})
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	for _, r := range existing {
		addr, _ := netip.AddrFromSlice(r.Dst.IP)
		if _, wanted := routes[addr.Unmap()]; !wanted {
			if err := netlink.RouteDel(&netlink.Route{Dst: r.Dst, Scope: r.Scope, Protocol: routeProtocol}); err != nil {
				return fmt.Errorf("delete the route to %s: %w", addr, err)
			}
		}
	}
	for addr, next := range routes {
		link, err := netlink.LinkByName(next.link)
		if err != nil {
			return fmt.Errorf("route to %s: %s: %w", addr, next.link, err)
		}
		route := &netlink.Route{Dst: ipNet(host(addr)), LinkIndex: link.Attrs().Index, Protocol: routeProtocol, Scope: netlink.SCOPE_LINK}
		if next.gateway.IsValid() {
			route.Gw, route.Flags, route.Scope = next.gateway.AsSlice(), unix.RTNH_F_ONLINK, netlink.SCOPE_UNIVERSE
		}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("route to %s: %w", addr, err)
		}
	}
	return nil
}

// doomedGroup gathers links to delete. Each deletion waits out RCU grace periods,
// some 50 ms, whether of one link or of a whole group.
const doomedGroup = 0x6a756e

var labLink = regexp.MustCompile(`^(pod|node)\d+$`)

// pruneLinks deletes the lab's veths in the current namespace, except those to
// keep. Removing a namespace's mount is not enough: a process may live there.
func pruneLinks(keep map[string]bool) error {
	links, err := dump(netlink.LinkList)
	if err != nil {
		return fmt.Errorf("list links: %w", err)
	}
	doomed := false
	for _, link := range links {
		if name := link.Attrs().Name; labLink.MatchString(name) && !keep[name] {
			if err := netlink.LinkSetGroup(link, doomedGroup); err != nil && !errors.Is(err, unix.ENODEV) {
				return fmt.Errorf("delete %s: %w", name, err)
			}
			doomed = true
		}
	}
	if !doomed {
		return nil
	}
	request := nl.NewNetlinkRequest(unix.RTM_DELLINK, unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_GROUP, nl.Uint32Attr(doomedGroup)))
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete links: %w", err)
	}
	return nil
}

// dump repeats a listing that a concurrent change interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}
