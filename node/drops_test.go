//go:build linux

package node_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/trace"
)

func TestKernelDropGetsItsCauseAndPlace(t *testing.T) {
	watchEachFamily(t, kernelDropGetsItsCauseAndPlace)
}

func kernelDropGetsItsCauseAndPlace(t *testing.T, n *watchedNode) {
	client, server, outside := n.client, n.server, n.outside
	out := outside.veth.Attrs().Index
	far := func(last byte) netip.Addr { return n.address(fmt.Sprint("10.0.8.", last)) }

	// Each fault has a port of its own. The last ones break the way out for good.
	for i, c := range []struct {
		name string
		make func(port uint16)
		// want is the cause, the place, the passage, the interface and the MTU.
		want     string
		from, to *host
	}{
		{"missing route", func(port uint16) { client.send(far(1), port, 100) }, "no_route node forwarding client 0", client, nil},
		{"blackhole route", func(port uint16) {
			n.route(far(2), netlink.Route{Type: unix.RTN_BLACKHOLE})
			client.send(far(2), port, 100)
		}, "no_route node forwarding client 0", client, nil},
		{"prohibited route", func(port uint16) {
			n.route(far(3), netlink.Route{Type: unix.RTN_PROHIBIT})
			client.send(far(3), port, 100)
		}, "no_route node forwarding client 0", client, nil},
		{"MTU of a route", func(port uint16) {
			n.route(far(4), netlink.Route{LinkIndex: out, MTU: 1280})
			client.send(far(4), port, 1400)
		}, "too_big node forwarding outside 1280", client, nil},
		{"MTU of a link", func(port uint16) {
			n.Do(func() error { return netlink.LinkSetMTU(server.veth, 1300) })
			outside.send(server.addr, port, 1400)
		}, "too_big node forwarding server 1300", nil, server},
		{"MTU of a veth's other end", func(port uint16) { server.send(client.addr, port, 1400) }, "too_big pod sending eth0 1300", server, client},
		{"closed TCP port", func(port uint16) { client.dial(server.addr, port) }, "not_listening pod receiving eth0 0", client, server},
		{"closed UDP port", func(port uint16) { outside.send(server.addr, port, 100) }, "not_listening pod receiving eth0 0", nil, server},
		{"closed port of the node", func(port uint16) {
			client.dial(n.gateway(), port)
		}, "not_listening node receiving client 0", client, nil},
		{"TTL", func(port uint16) {
			fd := client.socket(unix.SOCK_DGRAM, 0)
			level, option := unix.IPPROTO_IP, unix.IP_TTL
			if n.family == policy.IPv6 {
				level, option = unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS
			}
			n.check(unix.SetsockoptInt(fd, level, option, 1))
			send(fd, server.addr, port, 100)
		}, "ttl_exceeded node forwarding client 0", client, server},
		{"silent next hop", func(port uint16) {
			n.route(far(5), netlink.Route{LinkIndex: out})
			n.Do(func() error { return sysctl(strings.ToLower(n.family.String())+"/neigh/outside/retrans_time_ms", "20") })
			// The drop comes from a timer, where some kernels do not always call the watcher.
			fd := client.socket(unix.SOCK_DGRAM, 0)
			n.await("the neighbour to fail", func() bool {
				send(fd, far(5), port, 100)
				return len(n.dropsTo(port)) > 0
			})
		}, "no_neighbour node forwarding outside 0", client, nil},
		{"full receive buffer", func(port uint16) {
			n.check(unix.SetsockoptInt(server.socket(unix.SOCK_DGRAM, port), unix.SOL_SOCKET, unix.SO_RCVBUF, 1))
			for range 8 {
				client.send(server.addr, port, 1000)
			}
		}, "buffer_full pod receiving eth0 0", client, server},
		{"wrong checksum", func(port uint16) {
			client.do(func() error {
				conn, err := net.Dial("ip:udp", server.addr.String())
				if err != nil {
					return err
				}
				defer conn.Close()
				_, err = conn.Write([]byte{0, 1, byte(port >> 8), byte(port), 0, 8, 0xba, 0xd0})
				return err
			})
		}, "malformed pod receiving eth0 0", client, server},
		{"reverse path", func(port uint16) {
			n.route(outside.addr, netlink.Route{LinkIndex: n.closed.veth.Attrs().Index})
			n.Do(func() error { return sysctl("ipv4/conf/outside/rp_filter", "1") })
			outside.send(client.addr, port, 100)
			n.firstDropTo(port)
			n.route(outside.addr, netlink.Route{LinkIndex: out})
		}, "reverse_path node receiving outside 0", nil, client},
		{"full queue", func(port uint16) {
			n.Do(func() error { return addQueueWithoutRoom(out) })
			client.send(outside.addr, port, 100)
		}, "queue_full node forwarding outside 0", client, nil},
		{"another tc program, beside our hook", func(port uint16) {
			n.Do(func() error { return dropAllFrom(server.veth) })
			server.send(client.addr, port, 100)
		}, "other_program node receiving server 0", server, client},
	} {
		if c.name == "reverse path" && n.family == policy.IPv6 {
			continue // The kernel has that filter only for IPv4.
		}
		port := uint16(1000 + i)
		c.make(port)
		e := n.firstDropTo(port)
		got := fmt.Sprint(event.CauseName(e.GetCause()), " ", event.PlaceName(e.GetWhere()), " ", event.PassageName(e.GetPassage()), " ", e.GetInterface(), " ", e.GetMtu())
		t.Logf("%s: %s in %s", c.name, e.GetKernelReason(), e.GetKernelFunction())
		if got != c.want || e.GetSrcPod() != podOf(c.from) || e.GetDstPod() != podOf(c.to) || e.GetCount() != 1 || e.GetKernelFunction() == "" {
			t.Errorf("%s: got %s, want %s; the event: %v", c.name, got, c.want, e)
		}
	}
}

func podOf(h *host) string {
	if h == nil {
		return ""
	}
	return h.pod()
}

// addQueueWithoutRoom gives a link a pfifo of length zero, which the netlink package cannot express.
func addQueueWithoutRoom(ifindex int) error {
	req := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_ACK)
	req.AddData(&nl.TcMsg{Ifindex: int32(ifindex), Parent: netlink.HANDLE_ROOT})
	req.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("pfifo")))
	req.AddData(nl.NewRtAttr(nl.TCA_OPTIONS, nl.Uint32Attr(0)))
	_, err := req.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// dropAllFrom adds a tc filter behind our hook.
func dropAllFrom(link netlink.Link) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)), asm.Return()}})
	if err != nil {
		return err
	}
	defer program.Close()
	index := link.Attrs().Index
	if err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_CLSACT}}); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return netlink.FilterAdd(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: 9, Protocol: unix.ETH_P_ALL},
		Fd:          program.FD(), DirectAction: true,
	})
}

func kernelHasReason(t *testing.T, name string) bool {
	t.Helper()
	var reasons *btf.Enum
	types, err := btf.LoadKernelSpec()
	if err == nil {
		err = types.TypeByName("skb_drop_reason", &reasons)
	}
	if err != nil {
		t.Fatal(err)
	}
	return slices.ContainsFunc(reasons.Values, func(v btf.EnumValue) bool { return v.Name == "SKB_DROP_REASON_"+name })
}

func TestFullAcceptQueueIsReportedWhereTheKernelTells(t *testing.T) {
	watchEachFamily(t, fullAcceptQueueIsReported)
}

func fullAcceptQueueIsReported(t *testing.T, n *watchedNode) {
	const port, syn = 80, 0x02
	// With TCP_DEFER_ACCEPT, a connection enters the queue only once it has sent data. Two fill it.
	listener := n.server.socket(unix.SOCK_STREAM, port)
	n.check(errors.Join(unix.Listen(listener, 1), unix.SetsockoptInt(listener, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 60)))
	write := func(fd int) {
		n.await("the handshake", func() bool { _, err := unix.Write(fd, []byte("hello")); return err == nil })
	}
	late := n.client.dial(n.server.addr, port)
	for queued := range uint32(2) {
		write(n.client.dial(n.server.addr, port))
		n.await("the connection to be queued", func() bool {
			// For a listener, this field is the length of the accept queue.
			info, err := unix.GetsockoptTCPInfo(listener, unix.IPPROTO_TCP, unix.TCP_INFO)
			return err == nil && info.Unacked > queued
		})
	}
	if counts := n.counts(); len(counts) > 0 {
		t.Fatalf("before the queue overflowed: %v", counts)
	}
	write(late)
	n.client.dial(n.server.addr, port)
	// Events keep their order, so this one comes last.
	n.client.send(n.server.addr, 9, 100)
	n.firstDropTo(9)

	var sawSYN, sawHandshake bool
	for _, e := range n.dropsTo(port) {
		if e.GetCause() != nodev1.EventCause_EVENT_CAUSE_ACCEPT_QUEUE_FULL || e.GetWhere() != nodev1.Place_PLACE_POD || e.GetDstPod() != n.server.pod() {
			t.Errorf("got %v", e)
		}
		sawSYN, sawHandshake = sawSYN || e.GetTcpFlags() == syn, sawHandshake || e.GetTcpFlags() != syn
	}
	limit := n.Watcher.AcceptQueueLimit()
	t.Logf("reported the SYN: %t (%v); the end of a handshake: %t", sawSYN, limit, sawHandshake)
	if sawSYN != (limit == nil) || sawHandshake != kernelHasReason(t, "TCP_LISTEN_OVERFLOW") {
		t.Error("that is not what this kernel tells")
	}
}

func TestHealthyTrafficAndOwnDropsAreNoKernelDrops(t *testing.T) {
	watchEachFamily(t, healthyTrafficIsNoKernelDrop)
}

func healthyTrafficIsNoKernelDrop(t *testing.T, n *watchedNode) {
	// A capture that nobody reads, whose copies overflow it.
	capture := func() error {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, int(bpf.SwapPort(unix.ETH_P_ALL)))
		t.Cleanup(func() { unix.Close(fd) })
		return errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1))
	}
	n.Do(capture)
	n.server.do(capture)

	var listener *net.TCPListener
	n.server.do(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: n.server.addr.AsSlice(), Port: 80})
		return err
	})
	defer listener.Close()
	for _, end := range []func(client, server *net.TCPConn) error{
		func(client, server *net.TCPConn) error { // in order, through TIME_WAIT
			n.check(client.CloseWrite())
			_, err := io.Copy(io.Discard, server)
			return err
		},
		func(_, server *net.TCPConn) error { return server.Close() }, // with data unread
		func(client, _ *net.TCPConn) error { return errors.Join(client.SetLinger(0), client.Close()) },
		func(client, server *net.TCPConn) error { // an answer to a client that has gone
			n.check(client.Close())
			for range 3 {
				_, _ = server.Write(make([]byte, 8000)) // A later write meets the reset.
			}
			return nil
		},
	} {
		var client *net.TCPConn
		n.client.do(func() (err error) {
			client, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(n.server.addr, 80)))
			return err
		})
		server, err := listener.AcceptTCP()
		n.check(err)
		const bulk = 1 << 20
		go client.Write(make([]byte, bulk+100)) //nolint:errcheck // The reader sees any failure.
		_, err = io.CopyN(io.Discard, server, bulk+1)
		n.check(errors.Join(err, end(client, server)))
		client.Close()
		server.Close()
	}

	// A late answer to a closed UDP socket, from a port that looks like a client's, and a socket closed with data unread.
	const answering = 40000
	answerer := n.server.socket(unix.SOCK_DGRAM, answering)
	n.client.do(func() error {
		conn, err := net.DialUDP("udp", &net.UDPAddr{Port: 2000}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(n.server.addr, answering)))
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(nil)
		send(answerer, n.client.addr, 2000, 100)
		return err
	})
	send(answerer, n.client.addr, 2000, 100)
	// An echo reply that no socket awaits.
	n.client.do(func() error {
		conn, err := net.Dial(fmt.Sprint("ip:", int(n.family.ICMP())), n.server.addr.String())
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write([]byte{map[policy.Family]byte{policy.IPv4: 8, policy.IPv6: 128}[n.family], 0, 0xf7, 0xfe, 0, 1, 0, 0})
		return err
	})
	// Drops of what is no Pod's, on the node and beyond it.
	n.outside.send(n.address("10.0.8.1"), 9, 100)
	n.client.send(n.outside.addr, 9, 100)

	const denied = 20
	for range denied {
		n.client.send(n.closed.addr, 80, 100)
	}
	n.await("policy's drops", func() bool {
		counts, err := counter.Read(n.Datapath, n.Enforcer.State().Endpoint((&pod{name: n.closed.name}).id()).ID, bpf.HookPodIngress)
		return err == nil && counts.Drops[uint32(trace.SGDrop)] >= denied
	})

	n.client.send(n.server.addr, 7, 100)
	n.firstDropTo(7)
	if counts := n.counts(); len(counts) != 1 || counts["no_socket"] != 1 {
		n.mu.Lock()
		defer n.mu.Unlock()
		t.Errorf("counted %v, want the last packet alone; the events: %v", counts, n.drops)
	}
}

func TestFloodOfDropsIsSummedAndHidesNoOtherFlow(t *testing.T) {
	t.Parallel()
	const packets, floodPort, firstScanned, quietPort = 3000, 80, 1000, 81
	n := newWatchedNode(t)
	flooded, quiet := netip.MustParseAddr("10.0.8.1"), netip.MustParseAddr("10.0.8.2")
	fd := n.client.socket(unix.SOCK_DGRAM, 0)
	// Until the gateway has answered ARP, packets wait in a short queue.
	send(fd, flooded, floodPort, 100)
	n.firstDropTo(floodPort)
	for range packets - 1 {
		send(fd, flooded, floodPort, 100)
	}
	for port := range uint16(packets) {
		send(fd, flooded, firstScanned+port, 100)
	}
	send(fd, quiet, quietPort, 100)
	if e := n.firstDropTo(quietPort); e.GetCount() != 1 {
		t.Errorf("the other flow's drop is %v", e)
	}

	const all = 2*packets + 1
	var events int
	n.await("the counts to add up", func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		var sum uint64
		for _, e := range n.drops {
			sum += e.GetCount()
		}
		events = len(n.drops)
		return sum == all
	})
	if ofFlood := len(n.dropsTo(floodPort)); ofFlood > 20 || events > packets/2 {
		t.Errorf("%d events for the one flow, and %d in all", ofFlood, events)
	}
	if counts := n.counts(); counts["ip_innoroutes"] != all {
		t.Errorf("counted %v, want %d", counts, all)
	}

	// The metrics must not fall when the Pod leaves.
	n.Do(func() error { return errors.Join(netlink.LinkDel(n.client.veth), syncLinks(n.Node)) })
	list, err := n.pipeline.KernelDrops()
	if err != nil || len(list) != 1 || list[0].Endpoint != 0 || list[0].Packets != all {
		t.Errorf("after the Pod left: %+v, %v", list, err)
	}
}
