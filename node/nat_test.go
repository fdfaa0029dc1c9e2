//go:build linux

package node_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
	"github.com/juneau-top/juneau-top/trace"
)

func TestFlowToAServiceIsJudgedOnABridgeWithOrWithoutAPriorityTag(t *testing.T) {
	bothFamilies(t, judgeOnABridge)
}

func judgeOnABridge(t *testing.T, family policy.Family) {
	t.Parallel()
	s, w := newStorefront(t, family, rig.Options{}), &world{t: t}
	s.serve("bad")
	plain := s.segment(1000, rig.SYN).Frame()
	tagged := slices.Concat(plain[:12], []byte{0x81, 0, 0, 0}, plain[12:])

	var socket int
	var far unix.SockaddrLinklayer
	s.Do(func() (err error) {
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
		bridge.Name, bridge.HardwareAddr = "cni0", plain[:6]
		if err := netlink.LinkAdd(bridge); err != nil {
			return err
		}
		near := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "far"}
		near.Name, near.MasterIndex = "near", bridge.Index
		if err := netlink.LinkAdd(near); err != nil {
			return err
		}
		peer, err := netlink.LinkByName(near.PeerName)
		if err != nil {
			return err
		}
		s.Enforcer.Sync([]veth.Link{{Index: near.Index, Name: near.Name, Pod: s.client.Name}})
		far.Ifindex = peer.Attrs().Index
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return errors.Join(err, netlink.LinkSetUp(bridge), netlink.LinkSetUp(near), netlink.LinkSetUp(peer))
	})
	defer unix.Close(socket)

	drops := func() uint64 {
		counts, err := counter.Read(s.Datapath, s.Enforcer.State().Endpoint(s.client.Name).ID, bpf.HookPodEgress)
		w.check(err)
		return counts.Drops[uint32(trace.NetpolDrop)]
	}
	// The bridge forwards only once it has noticed the carrier, so each frame is repeated.
	for i, frame := range [][]byte{plain, tagged} {
		for before, deadline := drops(), time.Now().Add(10*time.Second); drops() == before; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("a frame with %d tags is not dropped", i)
			}
			// A drop may come back as an error.
			_ = unix.Sendto(socket, frame, 0, &far)
		}
	}

	// Until the agent notices, a bridge that skips netfilter hides which Pod sent the frame.
	var proc string
	s.Do(func() error {
		proc = fmt.Sprintf("/proc/%d/net/", unix.Gettid())
		// A missing module skips netfilter too.
		if err := errors.Join(sysctl("bridge/bridge-nf-call-iptables", "0"), sysctl("bridge/bridge-nf-call-ip6tables", "0")); !errors.Is(err, os.ErrNotExist) {
			w.check(err)
		}
		return errors.Join(sysctl("ipv4/ip_forward", "0"), sysctl("ipv6/conf/all/forwarding", "0"))
	})
	// A packet that netfilter accepts is counted next as one for another host, or one without a route.
	received := func() (all, routed string) {
		stats, err := os.ReadFile(proc + map[policy.Family]string{policy.IPv4: "snmp", policy.IPv6: "snmp6"}[family])
		w.check(err)
		if family == policy.IPv6 {
			words := strings.Fields(string(stats))
			return words[slices.Index(words, "Ip6InReceives")+1], words[slices.Index(words, "Ip6InNoRoutes")+1]
		}
		values := strings.Fields(strings.Split(string(stats), "\n")[1])
		return values[3], values[5]
	}
	allBefore, routedBefore := received()
	_ = unix.Sendto(socket, plain, 0, &far)
	if all, routed := received(); all == allBefore || routed != routedBefore {
		t.Errorf("the node received %s packets and then %s, and tried to route %s and then %s", allBefore, all, routedBefore, routed)
	}
}

func TestEveryFlowWaitsForNATWhileAServiceDoesNotFit(t *testing.T) {
	bothFamilies(t, waitForNAT)
}

func waitForNAT(t *testing.T, family policy.Family) {
	t.Parallel()
	// A Service takes one entry for its address, and one for its port.
	for entries, wantDeferred := range map[int]bool{1: true, 2: false} {
		s := newStorefront(t, family, rig.Options{MapEntries: map[string]int{"service_map": entries, "service6_map": entries}})
		s.serve("bad")
		link := s.Enforcer.State().Endpoint(s.client.Name).Link
		link.NATLimit = nil
		s.Do(func() error {
			s.Enforcer.Sync([]veth.Link{link})
			return s.Enforcer.State().Endpoint(s.client.Name).NATLimit
		})

		packet := s.segment(1000, rig.SYN)
		packet.To = netip.AddrPortFrom(s.at(192, 0, 2, 7)[0], 80)
		visit := s.Send(s.client.Name, packet.Frame())
		if deferred := !visit.Dropped && len(visit.Steps) == 0; deferred != wantDeferred {
			t.Errorf("with %d entries in service_map, left for after_nat: %t; steps: %+v", entries, deferred, visit.Steps)
		}
	}
}
