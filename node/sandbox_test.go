//go:build linux

package node_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/kubelet"
	"github.com/juneau-top/juneau-top/node/internal/neighbour"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/server"
	"github.com/juneau-top/juneau-top/node/internal/veth"
	"github.com/juneau-top/juneau-top/trace"
)

// starting is a Pod as the API server has it before the kubelet reports an
// address, and a veth as the cluster's CNI leaves it.
type starting struct {
	*world
	node      *rig.Node
	pod       policy.Pod
	index     int
	addr      netip.Addr
	installer neighbour.Installer
	sandboxes *server.Sandboxes
}

func newStarting(t *testing.T) *starting {
	t.Parallel()
	s := &starting{
		world: &world{t: t}, node: rig.New(t, localNode, rig.Options{}), addr: netip.MustParseAddr("10.0.1.2"),
		pod: policy.Pod{Name: "a/a", UID: "first", Node: localNode, Groups: []string{"sealed"}},
	}
	index, assign := plug(s.world, s.node, "cni0")
	assign(s.addr)
	s.index = index
	s.put(s.pod)
	return s
}

func (s *starting) put(pod policy.Pod) {
	for _, object := range []policy.Object{
		&pod, &policy.SecurityGroup{Name: "sealed", Vpc: policy.DefaultVpc, Rules: [2]policy.Rules{{Stated: true}, {Stated: true}}},
		&policy.Vpc{Name: "blue", ID: 7}, &policy.Subnet{Name: "blue", Vpc: "blue", CIDR: netip.MustParsePrefix("10.0.1.0/24")},
	} {
		s.node.Enforcer.Put(object)
	}
	s.node.Do(func() error { return syncLinks(s.node) })
	s.sandboxes = &server.Sandboxes{Enforcer: s.node.Enforcer, Installer: &s.installer, Probes: &kubelet.Probes{Enforcer: s.node.Enforcer}, Resync: func() { s.check(syncLinks(s.node)) }}
}

// attach does not wait, since its deadline leaves only the time to answer.
func (s *starting) attach(uid string, all ...[]byte) (err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Millisecond)
	defer cancel()
	s.node.Do(func() error {
		_, err = s.sandboxes.Attach(ctx, &nodev1.AttachRequest{Pod: "a/a", Uid: uid, Ifindex: uint32(s.index), Address: s.addr.AsSlice(), Addresses: all})
		return nil
	})
	return err
}

func (s *starting) verify() error {
	_, err := s.sandboxes.Check(s.t.Context(), &nodev1.CheckRequest{Pod: "a/a", Ifindex: uint32(s.index)})
	return err
}

func (s *starting) refuses(err error, code codes.Code, cause string) {
	s.t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), cause) {
		s.t.Fatalf("got %v, want %s with %q", err, code, cause)
	}
}

func (s *starting) syn() []byte {
	return rig.Packet{From: netip.AddrPortFrom(s.addr, 1000), To: netip.MustParseAddrPort("10.0.2.2:80"), Protocol: policy.TCP, Flags: rig.SYN}.Frame()
}

func TestPodIsPolicedBeforeItsAddressIsReportedAndAcrossARestart(t *testing.T) {
	bothWays(t, rig.Options{}, func(t *testing.T, opts rig.Options) {
		s := newStarting(t)
		s.node.SetTraced(!opts.Untraced)
		equal(s.world, "Pods called unenforced", len(s.node.Enforcer.State().Waiting), 0)
		s.check(s.attach("first"))
		equal(s.world, "first packet", s.node.Send("a/a", s.syn()).Last().Reason, trace.SGDrop)

		s.node.Restart()
		s.put(s.pod)
		s.check(s.verify())
		equal(s.world, "packet after the restart", s.node.Send("a/a", s.syn()).Last().Reason, trace.SGDrop)
	})
}

func TestAttachNamesWhatItWaitsFor(t *testing.T) {
	s := newStarting(t)
	s.refuses(s.attach("second"), codes.Unavailable, "has not heard of Pod a/a")
	s.pod.Subnet = "missing"
	s.put(s.pod)
	s.refuses(s.attach("first"), codes.Unavailable, "Subnet missing")
	s.pod.Subnet = "blue"
	s.put(s.pod)
	s.refuses(s.attach("first"), codes.Unavailable, "no address of Subnet blue")
}

func TestPodWhoseProbesClashWaitsEvenBeforeItsFirstSync(t *testing.T) {
	s := newStarting(t)
	for _, object := range []policy.Object{
		&policy.Vpc{Name: "blue", ID: 7, Services: true},
		&policy.Service{Namespace: "a", Name: "taken", ClusterIPs: []netip.Addr{s.addr}},
		&policy.Pod{Name: "a/b", Node: localNode, Subnet: "blue", Addresses: []netip.Addr{s.addr}, ProbePorts: []uint16{80}},
	} {
		s.node.Enforcer.Put(object)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := s.sandboxes.Plan(ctx, &nodev1.PlanRequest{Pod: "a/b"})
	s.refuses(err, codes.Unavailable, "is also the address of a Service")
}

func TestSandboxIsClosedToAPodThatItWasNotMadeFor(t *testing.T) {
	s := newStarting(t)
	s.check(s.attach("first"))
	s.put(policy.Pod{Name: "a/a", UID: "first", Node: localNode, Subnet: "blue", Addresses: []netip.Addr{s.addr}})
	s.refuses(s.verify(), codes.FailedPrecondition, "recreate it")
	s.put(policy.Pod{Name: "a/a", UID: "second", Node: localNode})
	s.refuses(s.verify(), codes.FailedPrecondition, "does not know the Pod")
}

func TestRedirectPastTheHooksIsCalledOutAndDropsNothing(t *testing.T) {
	s := newStarting(t)
	s.check(s.attach("first"))
	equal(s.world, "dropped before the bypass", s.node.Send("a/a", s.syn()).Dropped, true)
	past, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R1, int32(s.index)), asm.Mov.Imm(asm.R2, 0), asm.FnRedirectPeer.Call(), asm.Return(),
	}})
	s.check(err)
	defer past.Close()
	uplink, assign := plug(s.world, s.node, "uplink0")
	assign(netip.MustParseAddr("10.0.9.9"))

	s.node.Do(func() error {
		for _, index := range []int{s.index, uplink} {
			if err := netlink.LinkSetUp(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: index}}); err != nil {
				return err
			}
		}
		l, err := link.AttachTCX(link.TCXOptions{Interface: uplink, Program: past, Attach: ebpf.AttachTCXIngress})
		if err != nil {
			return err
		}
		defer l.Close()
		type skb struct {
			_  [12]uint32
			CB [5]uint32
		}
		_, err = s.node.Datapath.ProbeSend.Run(&ebpf.RunOptions{Data: s.syn(), Context: skb{CB: [5]uint32{uint32(uplink)}}})
		return err
	})
	s.put(s.pod)
	s.refuses(s.verify(), codes.FailedPrecondition, "not enforced: another program redirects packets past cni0")
	equal(s.world, "audited objects", len(s.node.Enforcer.State().Endpoint("a/a").Audited()), 1)
	visit := s.node.Send("a/a", s.syn())
	equal(s.world, "dropped, or not flagged", visit.Dropped || len(flagged(visit)) != 1, false)

	// It holds across a restart, and while the far end cannot be read.
	s.node.Restart()
	s.put(s.pod)
	s.node.Do(func() error {
		links, err := veth.List()
		for i := range links {
			links[i].Bypass, links[i].Err = "", errors.New("unreadable")
		}
		s.node.Enforcer.Sync(links)
		return err
	})
	equal(s.world, "bypassed", s.node.Enforcer.State().Endpoint("a/a").Bypassed, true)
}

func TestSandboxGivesAPodAnAddressOfEachFamily(t *testing.T) {
	s := newStarting(t)
	v4, v6 := s.addr, netip.MustParseAddr("fd00::2")
	has := func(want ...netip.Addr) {
		t.Helper()
		s.check(s.verify())
		if got := s.node.Enforcer.State().Endpoint("a/a").Pod.Addresses; !slices.Equal(got, want) {
			t.Fatalf("the Pod has %v, want %v", got, want)
		}
	}
	s.addr = v6
	s.check(s.attach("first"))
	has(v6)
	s.addr = v4
	s.check(s.attach("first", v6.AsSlice(), v4.AsSlice()))
	has(v4, v6)

	// A released plugin names only IPv4, and the kubelet reports the rest.
	s.check(s.attach("first"))
	s.pod.Addresses = []netip.Addr{v6.Next(), v4}
	s.put(s.pod)
	has(v4, v6.Next())

	s.addr = netip.Addr{}
	s.refuses(s.attach("first"), codes.InvalidArgument, "has no IP address")
}
