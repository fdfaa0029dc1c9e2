package testcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/internal/lab"
)

const (
	apiAddress   = "10.99.0.1"
	apiEndpoint  = apiAddress + ":6443"
	podRange     = "10.244.0.0/16"
	serviceRange = "10.96.0.0/24"
	apiClusterIP = "10.96.0.1"

	bridgeFilter = "/proc/sys/net/bridge/bridge-nf-call-iptables"
)

type node struct {
	name, address, podCIDR string
	// plugin holds the fields that choose and set up the CNI plugin.
	plugin string
	// bpffs says whether the node boots with a BPF file system. Not all machines do.
	bpffs bool
}

func nodes() []node {
	return []node{
		{PTPNode, "10.99.0.11", "10.244.1.0/24", `"type": "ptp"`, true},
		{BridgeNode, "10.99.0.12", "10.244.2.0/24", `"type": "bridge", "isGateway": true, "hairpinMode": true`, false},
	}
}

// HostNetwork opens a host's network namespace.
func (c *Cluster) HostNetwork(host string) (*lab.Namespace, error) {
	return lab.OpenNamespace(networkOf(c.state.PIDs[host]))
}

func (c *Cluster) onHost(host string, f func() error) error {
	return lab.InNamespace(networkOf(c.state.PIDs[host]), f)
}

func networkOf(pid int) string { return fmt.Sprintf("/proc/%d/ns/net", pid) }

// wire plugs the nodes into a bridge of the control plane. No host has a default route.
func (c *Cluster) wire() error {
	err := c.onHost(ControlPlane, func() error {
		// A bridge without an address of its own changes it as ports join.
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0", HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}}}
		if err := netlink.LinkAdd(bridge); err != nil {
			return err
		}
		for _, n := range nodes() {
			if err := netlink.LinkAdd(&netlink.Veth{
				LinkAttrs: netlink.LinkAttrs{Name: n.name, MasterIndex: bridge.Index, Flags: net.FlagUp},
				PeerName:  "eth0", PeerNamespace: netlink.NsPid(c.state.PIDs[n.name]),
			}); err != nil {
				return err
			}
		}
		return configureHost(apiAddress)
	})
	for _, n := range nodes() {
		err = errors.Join(err, c.onHost(n.name, func() error {
			return errors.Join(configureHost(n.address), addRoute(serviceRange, apiAddress),
				os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0), os.WriteFile(bridgeFilter, []byte("1"), 0))
		}))
	}
	if err != nil {
		return fmt.Errorf("connect the hosts: %w", err)
	}
	return nil
}

func configureHost(address string) error {
	lo, loErr := netlink.LinkByName("lo")
	eth, ethErr := netlink.LinkByName("eth0")
	addr, addrErr := netlink.ParseAddr(address + "/24")
	if err := errors.Join(loErr, ethErr, addrErr); err != nil {
		return err
	}
	err := errors.Join(netlink.LinkSetUp(lo), netlink.LinkSetUp(eth), netlink.AddrAdd(eth, addr))
	for _, n := range nodes() {
		if n.address != address {
			err = errors.Join(err, addRoute(n.podCIDR, n.address))
		}
	}
	return err
}

func addRoute(cidr, via string) error {
	dst, err := netlink.ParseIPNet(cidr)
	if err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{Dst: dst, Gw: net.ParseIP(via)})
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
