package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// Interface is the name of the link of every Pod, node and machine.
	Interface = "eth0"

	bridgeName  = "bridge"
	nodeMTU     = 1500
	vxlanHeader = 50
	// aliasPrefix and a Pod's name tell the agent whose veth a link is.
	aliasPrefix = "juneau:"
)

type sysctl struct{ key, value string }

var forwarding, noForwarding = sysctl{"ipv4/ip_forward", "1"}, sysctl{"ipv4/ip_forward", "0"}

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
	{"ipv6/conf/default/accept_redirects", "0"},
	{"ipv6/conf/default/accept_dad", "0"},
	{"ipv6/conf/default/router_solicitations", "0"},
}

// prepare sets up the current namespace, which is new.
func prepare(extra ...sysctl) error {
	// Forwarding goes first, since writing it resets other settings.
	if err := set(slices.Concat(extra, baseSysctls)...); err != nil {
		return err
	}
	_, err := raise("lo")
	return err
}

func set(sysctls ...sysctl) error {
	for _, s := range sysctls {
		// IPv6 and bridge filtering may be absent from the kernel.
		if err := os.WriteFile("/proc/sys/net/"+s.key, []byte(s.value), 0o644); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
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

func setAlias(name, alias string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetAlias(link, alias)
	}
	return privileged("set the alias of "+name, err)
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

// addAddresses gives a link addresses, and returns once they can be used.
func addAddresses(ctx context.Context, link netlink.Link, addresses ...netip.Prefix) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, p := range addresses {
		err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(p), Flags: unix.IFA_F_NODAD})
		if err == nil && p.Addr().Is6() {
			// Even without duplicate detection, the kernel takes up an IPv6 address some time later.
			local := &netlink.Route{Table: unix.RT_TABLE_LOCAL, Dst: ipNet(host(p.Addr())), LinkIndex: link.Attrs().Index}
			err = poll(ctx, func() (bool, error) {
				routes, err := listRoutes(local, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_DST|netlink.RT_FILTER_OIF)
				return len(routes) > 0, err
			})
		}
		if err != nil {
			return privileged("add address "+p.String(), err)
		}
	}
	return nil
}

// linkLocal returns fe80::n/64. A link needs such an address to look for IPv6 neighbours.
func linkLocal(n int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfe, 0x80, 13: byte(n >> 16), byte(n >> 8), byte(n)}), 64)
}

// The ends of a Pod's veth, for linkLocal.
const nodeEnd, podEnd = 1, 2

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
		// Left to the kernel, the outside host's MAC address would change as nodes come and go.
		attrs.HardwareAddr = net.HardwareAddr{0x02, 'l', 'a', 'b', 0, 1}
		// A snooping bridge sends IGMP of its own.
		return privileged("add a bridge", netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}))
	})
}

// createHost makes the namespace of a node or a machine at path, and plugs it into the fabric. The port has the path's last name.
func (f folder) createHost(ctx context.Context, path string, role sysctl) error {
	name := filepath.Base(path)
	if err := createNamespace(path, func() error { return prepare(role) }); err != nil {
		return err
	}
	return InNamespace(f.fabricNamespace(), func() error {
		port, err := addVeth(name, nodeMTU, path)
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
			if _, err := raise(Interface); err != nil {
				return err
			}
			return awaitCarrier(ctx, Interface)
		})
		if err != nil {
			return err
		}
		return awaitCarrier(ctx, name)
	})
}

// configureNode gives the node of the current namespace the addresses and routes that the state asks for.
func (s *state) configureNode(ctx context.Context, n node) error {
	link, err := netlink.LinkByName(Interface)
	if err != nil {
		return fmt.Errorf("find %s: %w", Interface, err)
	}
	var addresses []netip.Prefix
	for _, address := range s.addresses(n) {
		addresses = append(addresses, host(address))
	}
	if s.NodeIPv6[n.ID].IsValid() {
		addresses = append(addresses, linkLocal(int(n.ID)))
		if err := set(sysctl{"ipv6/conf/all/forwarding", "1"}); err != nil {
			return err
		}
	}
	if err := addAddresses(ctx, link, addresses...); err != nil {
		return err
	}
	return errors.Join(s.forgetMachines(link), setRoutes(s.routes(n)))
}

// createPod leaves the Pod's own end down, so that it cannot send until
// connectPod, which comes after its hooks.
func (f folder) createPod(name policy.PodName, p pod, leased netip.Addr) error {
	path := f.podNamespace(p)
	if err := createNamespace(path, func() error { return prepare(noForwarding) }); err != nil {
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
		// As juneau-cni does, and before the agent learns whose veth this is.
		if leased.IsValid() {
			if err := InNamespace(path, func() error { return setAlias(Interface, install.ReplacedAlias+" "+host(leased).String()) }); err != nil {
				return err
			}
		}
		if err := setAlias(p.ID.String(), aliasPrefix+string(name)); err != nil {
			return err
		}
		return netlink.LinkSetUp(veth)
	})
}

func (f folder) connectPod(ctx context.Context, p pod) error {
	var inside, outside []netip.Prefix
	gateways := valid(p.Gateway)
	if p.Address.IsValid() {
		inside = append(inside, p.Address)
	}
	if p.IPv6.IsValid() {
		// Unlike ARP, neighbour discovery finds only the addresses of the link itself.
		inside, outside = append(inside, host(p.IPv6), linkLocal(podEnd)), append(outside, linkLocal(nodeEnd))
		gateways = append(gateways, linkLocal(nodeEnd).Addr())
	}
	if err := InNamespace(f.podNamespace(p), func() error { return connect(ctx, Interface, inside, gateways) }); err != nil {
		return err
	}
	return InNamespace(f.nodeNamespace(p.Node), func() error { return connect(ctx, p.ID.String(), outside, nil) })
}

// connect brings up a link whose other end is up, with addresses and a default route through each gateway.
func connect(ctx context.Context, name string, addresses []netip.Prefix, gateways []netip.Addr) error {
	link, err := raise(name)
	if err != nil {
		return err
	}
	if err := awaitCarrier(ctx, name); err != nil {
		return err
	}
	if err := addAddresses(ctx, link, addresses...); err != nil {
		return err
	}
	for _, gateway := range gateways {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice(), Flags: unix.RTNH_F_ONLINK}
		if err := netlink.RouteAdd(route); err != nil {
			return fmt.Errorf("add the default route via %s: %w", gateway, err)
		}
	}
	return nil
}

// doomedGroup gathers links to delete. Each deletion waits out RCU grace periods,
// some 50 ms, whether of one link or of a whole group.
const doomedGroup = 0x6a756e

var labLink = regexp.MustCompile(`^(pod|node|machine)\d+$`)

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
