package testcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/lab"
)

const (
	apiAddress   = "10.99.0.1"
	apiEndpoint  = apiAddress + ":6443"
	apiClusterIP = "10.96.0.1"

	bridgeFilter = "/proc/sys/net/bridge/bridge-nf-call-iptables"
)

// dual holds an address or a range of each family.
type dual struct{ v4, v6 string }

// String returns both, as the flags of Kubernetes take them.
func (d dual) String() string { return d.v4 + "," + d.v6 }

var (
	controlPlane = dual{apiAddress, "fd00:99::1"}
	podRange     = dual{"10.244.0.0/16", "fd00:244::/48"}
	serviceRange = dual{"10.96.0.0/24", "fd00:96::/112"}
)

type node struct {
	name             string
	address, podCIDR dual
	// plugin holds the fields that choose and set up the CNI plugin.
	plugin string
	// bpffs says whether the node boots with a BPF file system. Not all machines do.
	bpffs bool
}

func nodes() []node {
	return []node{
		{PTPNode, dual{"10.99.0.11", "fd00:99::11"}, dual{"10.244.1.0/24", "fd00:244:0:1::/64"}, `"type": "ptp"`, true},
		{BridgeNode, dual{"10.99.0.12", "fd00:99::12"}, dual{"10.244.2.0/24", "fd00:244:0:2::/64"}, `"type": "bridge", "isGateway": true, "hairpinMode": true`, false},
	}
}

// addresses returns the node's addresses, the one that Kubernetes takes for its own first.
func (n node) addresses() []string {
	if n.name == IPv6FirstNode {
		return []string{n.address.v6, n.address.v4}
	}
	return []string{n.address.v4, n.address.v6}
}

// HostNetwork opens a host's network namespace.
func (c *Cluster) HostNetwork(host string) (*lab.Namespace, error) {
	return lab.OpenNamespace(networkOf(c.state.PIDs[host]))
}

func (c *Cluster) onHost(host string, f func() error) error {
	return lab.InNamespace(networkOf(c.state.PIDs[host]), f)
}

func networkOf(pid int) string { return fmt.Sprintf("/proc/%d/ns/net", pid) }

// wire plugs the other hosts into a bridge of the control plane. No host has a default route.
func (c *Cluster) wire() error {
	var err error
	for host := range c.hosts {
		err = errors.Join(err, c.onHost(host, skipDuplicateDetection))
	}
	err = errors.Join(err, c.onHost(ControlPlane, func() error {
		// A bridge without an address of its own changes it as ports join.
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0", HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}}}
		if err := netlink.LinkAdd(bridge); err != nil {
			return err
		}
		for _, host := range []string{PTPNode, BridgeNode, Outside} {
			if err := netlink.LinkAdd(&netlink.Veth{
				LinkAttrs: netlink.LinkAttrs{Name: host, MasterIndex: bridge.Index, Flags: net.FlagUp},
				PeerName:  "eth0", PeerNamespace: netlink.NsPid(c.state.PIDs[host]),
			}); err != nil {
				return err
			}
		}
		return configureHost(controlPlane)
	}))
	for _, n := range nodes() {
		err = errors.Join(err, c.onHost(n.name, func() error {
			err := errors.Join(configureHost(n.address), addRoutes(serviceRange, controlPlane))
			for _, setting := range []string{
				"/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding", bridgeFilter, "/proc/sys/net/bridge/bridge-nf-call-ip6tables",
			} {
				err = errors.Join(err, os.WriteFile(setting, []byte("1"), 0))
			}
			return err
		}))
	}
	if err != nil {
		return fmt.Errorf("connect the hosts: %w", err)
	}
	return nil
}

// skipDuplicateDetection makes the IPv6 addresses of new links usable at once. Until one has passed it, nothing is forwarded to it.
func skipDuplicateDetection() error {
	return os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0)
}

// AddMachine plugs a new network namespace into the hosts' network, with routes to the Pods.
// Its addresses follow from its number, which is from 100 to 199. It lasts until it is closed.
func (c *Cluster) AddMachine(number byte) (ns *lab.Namespace, addresses []netip.Addr, err error) {
	address, port := dual{fmt.Sprint("10.99.0.", number), fmt.Sprint("fd00:99::", number)}, fmt.Sprint("machine", number)
	// onHost brings the thread back from the new namespace too.
	err = c.onHost(ControlPlane, func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		ns, err = lab.OpenNamespace("/proc/thread-self/ns/net")
		return errors.Join(err, skipDuplicateDetection(), netlink.LinkAdd(&netlink.Veth{
			// The nodes of a kept cluster may remember an earlier machine of this number.
			LinkAttrs: netlink.LinkAttrs{Name: "eth0", HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, number}},
			PeerName:  port, PeerNamespace: netlink.NsPid(c.state.PIDs[ControlPlane]),
		}))
	})
	if err == nil {
		err = c.onHost(ControlPlane, func() error {
			link, linkErr := netlink.LinkByName(port)
			bridge, bridgeErr := netlink.LinkByName("eth0")
			if err := errors.Join(linkErr, bridgeErr); err != nil {
				return err
			}
			return errors.Join(netlink.LinkSetMaster(link, bridge), netlink.LinkSetUp(link), ns.Do(func() error { return configureHost(address) }))
		})
	}
	if err != nil {
		return nil, nil, fmt.Errorf("add %s: %w", port, err)
	}
	return ns, []netip.Addr{netip.MustParseAddr(address.v4), netip.MustParseAddr(address.v6)}, nil
}

func configureHost(address dual) error {
	lo, loErr := netlink.LinkByName("lo")
	eth, ethErr := netlink.LinkByName("eth0")
	v4, v4Err := netlink.ParseAddr(address.v4 + "/24")
	v6, v6Err := netlink.ParseAddr(address.v6 + "/64")
	if err := errors.Join(loErr, ethErr, v4Err, v6Err); err != nil {
		return err
	}
	err := errors.Join(netlink.LinkSetUp(lo), netlink.LinkSetUp(eth), netlink.AddrAdd(eth, v4), netlink.AddrAdd(eth, v6))
	for _, n := range nodes() {
		if n.address != address {
			err = errors.Join(err, addRoutes(n.podCIDR, n.address))
		}
	}
	return err
}

func addRoutes(to, via dual) error {
	for cidr, gateway := range map[string]string{to.v4: via.v4, to.v6: via.v6} {
		dst, err := netlink.ParseIPNet(cidr)
		if err == nil {
			err = netlink.RouteAdd(&netlink.Route{Dst: dst, Gw: net.ParseIP(gateway)})
		}
		if err != nil {
			return fmt.Errorf("route to %s: %w", cidr, err)
		}
	}
	return nil
}

// openGateway relays a port of the machine's loopback to the API server.
func (c *Cluster) openGateway() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { c.relay(ctx, client) })
		}
	})
	c.state.Gateway = listener.Addr().String()
	c.closeGateway = func() {
		listener.Close()
		cancel()
		relays.Wait()
	}
	return nil
}

// relay leaves it to the client to report a connection that broke.
func (c *Cluster) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	var server net.Conn
	if c.onHost(ControlPlane, func() (err error) {
		server, err = new(net.Dialer).DialContext(ctx, "tcp", apiEndpoint)
		return err
	}) != nil {
		return
	}
	hangUp := func() { client.Close(); server.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	var copies sync.WaitGroup
	copies.Go(func() { _, _ = io.Copy(server, client); hangUp() })
	copies.Go(func() { _, _ = io.Copy(client, server); hangUp() })
	copies.Wait()
}
