//go:build linux

package kubelet

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// node is a namespace with strict reverse path filtering and no route out. The test's thread stays in it.
type node struct {
	*testing.T

	space  netns.NsHandle
	bridge int
}

func (n *node) check(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) enterNew() netns.NsHandle {
	space, err := netns.New()
	n.check(err)
	n.Cleanup(func() { space.Close() })
	return space
}

// up raises a link, gives it addresses, and returns its index.
func (n *node) up(name string, prefixes ...string) int {
	link, err := netlink.LinkByName(name)
	n.check(err)
	n.check(netlink.LinkSetUp(link))
	for _, prefix := range prefixes {
		addr, err := netlink.ParseAddr(prefix)
		n.check(err)
		n.check(netlink.AddrAdd(link, addr))
	}
	return link.Attrs().Index
}

// plug starts a Pod at 10.0.1.2 that answers with its name on ports 80 to 82.
// It has no hooks to answer ARP for its leased address, and so holds that too.
func (n *node) plug(name, leased string) hop {
	pod := n.enterNew()
	n.check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}, PeerName: name, PeerNamespace: netlink.NsFd(n.space)}))
	n.check(netns.Set(n.space))
	h := hop{device: n.bridge, via: netip.MustParseAddr(leased)}
	if n.bridge == 0 {
		h.device = n.up(name, "10.244.0.1/32")
	}
	index := n.up(name)
	if h.table = firstTable + index; n.bridge != 0 {
		n.check(netlink.LinkSetMasterByIndex(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, n.bridge))
	} else {
		n.check(netlink.RouteAdd(&netlink.Route{LinkIndex: index, Dst: netlink.NewIPNet(h.via.AsSlice()), Scope: netlink.SCOPE_HOST}))
	}
	n.check(netns.Set(pod))
	n.up("eth0", leased+"/24", "10.0.1.2/24")
	for port := 80; port <= 82; port++ {
		listener, err := net.Listen("tcp4", fmt.Sprint("10.0.1.2:", port))
		n.check(err)
		n.Cleanup(func() { listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.WriteString(conn, name)
				conn.Close()
			}
		}()
	}
	n.check(netns.Set(n.space))
	return h
}

func at(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr("10.0.1.2"), port) }

func (n *node) write(paths map[netip.AddrPort]hop) {
	n.Helper()
	failed, err := writePaths(paths)
	for _, one := range failed {
		err = errors.Join(err, one)
	}
	n.check(err)
}

// reaches checks who answers on a port. An empty name is for a connection that the node refuses to send.
func (n *node) reaches(port uint16, want string) {
	n.Helper()
	var got []byte
	conn, err := net.DialTimeout("tcp4", at(port).String(), 30*time.Second)
	if err == nil {
		defer conn.Close()
		got, err = io.ReadAll(conn)
	}
	if string(got) != want || err != nil && !errors.Is(err, unix.ENETUNREACH) {
		n.Fatalf("port %d leads to %q, want %q: %v", port, got, want, err)
	}
}

func TestNodeReachesEachPodOnItsProbePortsAlone(t *testing.T) {
	kerneltest.Require(t)
	for _, primary := range []string{"ptp", "bridge"} {
		t.Run(primary, func(t *testing.T) {
			t.Parallel()
			runtime.LockOSThread() // for good: the namespaces end with the thread
			n := &node{T: t}
			n.space = n.enterNew()
			n.check(os.WriteFile("/proc/sys/net/ipv4/conf/all/rp_filter", []byte("1"), 0))
			n.check(os.WriteFile("/proc/sys/net/ipv4/conf/default/rp_filter", []byte("1"), 0))
			n.up("lo")
			if primary == "bridge" {
				n.check(netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "cni0"}}))
				n.bridge = n.up("cni0", "10.244.0.1/24")
			}
			red, blue := n.plug("red", "10.244.0.2"), n.plug("blue", "10.244.0.3")
			for range 2 {
				n.write(map[netip.AddrPort]hop{at(80): red, at(81): blue})
			}
			n.reaches(80, "red")
			n.reaches(81, "blue")
			n.reaches(82, "")

			// The main table now leads somewhere too, as a node's default route does.
			n.check(netlink.RouteAdd(&netlink.Route{Dst: netlink.NewIPNet(at(0).Addr().AsSlice()), LinkIndex: blue.device, Gw: blue.via.AsSlice(), Flags: unix.RTNH_F_ONLINK}))
			n.check(netlink.RouteDel(defaultRoute(red.table)))
			n.reaches(80, "")
			n.write(map[netip.AddrPort]hop{at(80): red, at(81): {}, at(82): red})
			n.reaches(80, "red")
			n.reaches(81, "")
			n.write(map[netip.AddrPort]hop{at(82): red})
			n.reaches(82, "red")

			n.check(RemoveRoutes())
			rules, err := netlink.RuleList(unix.AF_INET)
			n.check(err)
			routes, err := netlink.RouteListFiltered(unix.AF_INET, &netlink.Route{Protocol: protocol}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
			n.check(err)
			if len(rules) != 3 || len(routes) > 0 {
				t.Errorf("want only the kernel's three rules, got %v and %v", rules, routes)
			}
		})
	}
}
