//go:build linux

package node_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

// dropPatience is long enough for an emulated machine.
const dropPatience = 30 * time.Second

// watchedNode routes real packets between namespaces, under a drop watcher.
type watchedNode struct {
	*rig.Node
	t *testing.T
	// family is the only one that the hosts have.
	family   policy.Family
	pipeline *pipeline.Pipeline
	// closed admits nothing, and outside is no Pod.
	client, server, closed, outside *host

	mu    sync.Mutex
	drops []*nodev1.Event
}

// host is a namespace behind a veth, which on the node has the host's name.
type host struct {
	node *watchedNode
	name string
	addr netip.Addr
	ns   netns.NsHandle
	veth netlink.Link
}

func newWatchedNode(t *testing.T) *watchedNode {
	t.Helper()
	return newWatchedNodeIn(t, policy.IPv4)
}

// watchEachFamily runs a test on a node of each family.
func watchEachFamily(t *testing.T, test func(*testing.T, *watchedNode)) {
	t.Helper()
	bothFamilies(t, func(t *testing.T, family policy.Family) { test(t, newWatchedNodeIn(t, family)) })
}

// address returns an IPv4 address's counterpart in the node's family.
func (n *watchedNode) address(ipv4 string) netip.Addr {
	return inFamily(n.family, netip.MustParseAddr(ipv4))
}

// gateway is the node's address on every veth.
func (n *watchedNode) gateway() netip.Addr { return n.address("169.254.1.1") }

func newWatchedNodeIn(t *testing.T, family policy.Family) *watchedNode {
	t.Helper()
	n := &watchedNode{Node: rig.New(t, localNode, rig.Options{Watch: true, Untraced: true}), t: t, family: family}
	n.Do(func() error {
		return errors.Join(sysctl("ipv4/ip_forward", "1"), sysctl("ipv4/conf/all/rp_filter", "0"), sysctl("ipv6/conf/all/forwarding", "1"))
	})
	n.client, n.server = n.addHost("client", "10.0.1.2"), n.addHost("server", "10.0.2.2")
	n.closed, n.outside = n.addHost("closed", "10.0.3.2"), n.addHost("outside", "10.0.9.9")
	w := &world{t: t}
	for _, h := range []*host{n.client, n.server, n.closed} {
		w.pods = append(w.pods, &pod{w: w, name: h.name, node: n.Node, vpc: policy.DefaultVpc, addr: h.addr})
	}
	w.pods[2].groupSpec = admitsNothing
	for _, object := range w.objects() {
		n.Enforcer.Put(object)
	}
	n.Do(func() error { return errors.Join(syncLinks(n.Node), n.Watcher.Attach()) })

	var err error
	n.pipeline, err = pipeline.New(pipeline.Config{Node: localNode, Datapath: n.Datapath, Names: n.Names(), Watcher: n.Watcher})
	w.check(err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := n.pipeline.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	running.Go(func() {
		// It ends with the pipeline.
		_ = n.pipeline.Events(context.WithoutCancel(t.Context()), &nodev1.EventsRequest{Filters: []string{"hook=kernel"}, Follow: true}, n.collect)
	})
	t.Cleanup(running.Wait)
	return n
}

func (n *watchedNode) collect(batch *nodev1.EventBatch) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drops = append(n.drops, proto.CloneOf(batch).GetEvents()...)
	return nil
}

func sysctl(name, value string) error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }

func hostNet(addr netip.Addr) *net.IPNet { return netlink.NewIPNet(addr.AsSlice()) }

func (n *watchedNode) addHost(name, addr string) *host {
	gateway := n.gateway()
	h := &host{node: n, name: name, addr: n.address(addr)}
	n.Do(func() error {
		home, err := netns.Get()
		if err != nil {
			return err
		}
		defer home.Close()
		if err := sysctl("ipv6/conf/default/accept_dad", "0"); err != nil {
			return err
		}
		if h.ns, err = netns.New(); err != nil {
			return err
		}
		n.t.Cleanup(func() { h.ns.Close() })
		near := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(h.ns)}
		near.Name, h.veth = name, near
		return errors.Join(netns.Set(home), netlink.LinkAdd(near), netlink.LinkSetUp(near), netlink.AddrAdd(near, &netlink.Addr{IPNet: hostNet(gateway), Flags: unix.IFA_F_NODAD}))
	})
	h.onDevice(func(eth0 netlink.Link) error {
		return errors.Join(netlink.LinkSetUp(eth0), netlink.AddrAdd(eth0, &netlink.Addr{IPNet: hostNet(h.addr), Flags: unix.IFA_F_NODAD}),
			netlink.RouteAdd(&netlink.Route{LinkIndex: eth0.Attrs().Index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}))
	})
	n.route(h.addr, netlink.Route{LinkIndex: h.veth.Attrs().Index, Scope: netlink.SCOPE_LINK})
	// A link drops what it is given until the kernel has noticed its carrier, which asking for it hastens.
	n.await("the carrier of "+name, func() (up bool) {
		n.Do(func() error {
			link, err := netlink.LinkByName(name)
			up = err == nil && link.Attrs().OperState == netlink.OperUp
			return err
		})
		h.onDevice(func(eth0 netlink.Link) error {
			up = up && eth0.Attrs().OperState == netlink.OperUp
			return nil
		})
		return up
	})
	return h
}

func (n *watchedNode) route(to netip.Addr, route netlink.Route) {
	n.t.Helper()
	route.Dst = hostNet(to)
	n.Do(func() error { return netlink.RouteReplace(&route) })
}

// do runs f in the host's namespace.
func (h *host) do(f func() error) {
	h.node.t.Helper()
	h.node.Do(func() error {
		home, err := netns.Get()
		if err != nil {
			return err
		}
		defer home.Close()
		if err := netns.Set(h.ns); err != nil {
			return err
		}
		return errors.Join(f(), netns.Set(home))
	})
}

func (h *host) onDevice(f func(eth0 netlink.Link) error) {
	h.node.t.Helper()
	h.do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return f(eth0)
	})
}

func (h *host) pod() string { return string((&pod{name: h.name}).id()) }

// socket returns a blocking socket that is bound to a port, or with zero to any. The test's end closes it.
func (h *host) socket(kind int, port uint16) (fd int) {
	h.node.t.Helper()
	h.do(func() (err error) {
		domain, anywhere := unix.AF_INET, netip.IPv4Unspecified()
		if h.addr.Is6() {
			domain, anywhere = unix.AF_INET6, netip.IPv6Unspecified()
		}
		if fd, err = unix.Socket(domain, kind|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		h.node.t.Cleanup(func() { unix.Close(fd) })
		return unix.Bind(fd, sockaddr(anywhere, port))
	})
	return fd
}

func sockaddr(addr netip.Addr, port uint16) unix.Sockaddr {
	if addr.Is6() {
		return &unix.SockaddrInet6{Addr: addr.As16(), Port: int(port)}
	}
	return &unix.SockaddrInet4{Addr: addr.As4(), Port: int(port)}
}

// send sends one UDP packet of that IP size. A drop may come back as an error, so none is checked.
func send(fd int, to netip.Addr, port uint16, size int) {
	headers := map[policy.Family]int{policy.IPv4: 28, policy.IPv6: 48}[policy.FamilyOf(to)]
	_ = unix.Sendto(fd, make([]byte, size-headers), 0, sockaddr(to, port))
}

func (h *host) send(to netip.Addr, port uint16, size int) {
	send(h.socket(unix.SOCK_DGRAM, 0), to, port, size)
}

// dial begins a TCP handshake, and does not wait for its end.
func (h *host) dial(to netip.Addr, port uint16) int {
	fd := h.socket(unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err := unix.Connect(fd, sockaddr(to, port)); !errors.Is(err, unix.EINPROGRESS) {
		h.node.t.Fatalf("connect: %v", err)
	}
	return fd
}

func (n *watchedNode) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *watchedNode) await(what string, done func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(dropPatience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("timed out waiting for %s; the counts: %v", what, n.counts())
		}
	}
}

// dropsTo returns the events so far of packets to a port.
func (n *watchedNode) dropsTo(port uint16) []*nodev1.Event {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.drops), func(e *nodev1.Event) bool { return e.GetDport() != uint32(port) })
}

func (n *watchedNode) firstDropTo(port uint16) *nodev1.Event {
	n.t.Helper()
	n.await("a kernel drop", func() bool { return len(n.dropsTo(port)) > 0 })
	return n.dropsTo(port)[0]
}

// counts returns the exact counts by the kernel's reason.
func (n *watchedNode) counts() map[string]uint64 {
	list, err := n.pipeline.KernelDrops()
	n.check(err)
	counts := map[string]uint64{}
	for _, c := range list {
		counts[c.Reason] += c.Packets
	}
	return counts
}
