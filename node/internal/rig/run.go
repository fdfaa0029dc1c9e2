//go:build linux

package rig

import (
	"bytes"
	"cmp"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netns"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

const (
	actionDrop     = 2  // TC_ACT_SHOT
	actionNext     = -1 // TC_ACT_UNSPEC
	actionRedirect = 7  // TC_ACT_REDIRECT
	// maxGrowth is room for a hook that turns a packet into an ICMP error.
	maxGrowth = 128
	// uplink stands for the interface that leads to the other nodes.
	uplink = 1 << 20
)

// Step is one step of a visit, with what decided it.
type Step struct {
	pipeline.Decision

	Reason  trace.Reason
	Verdict nodev1.Verdict
	// IsEvent is set if the step shows without a trace too.
	IsEvent bool
	// Destination is the packet's beyond the hook, if the visit translates it.
	Destination netip.AddrPort
}

// Visit is what one hook did with one packet.
type Visit struct {
	Dropped bool
	// Untouched is set if the packet went on to the next program as it came.
	Untouched bool
	// ToKernel is set if the packet was neither dropped nor redirected.
	ToKernel bool
	// Frame is the packet as the hook left it.
	Frame []byte
	Steps []Step
}

// Last returns the final step, which for a drop is the one that says why.
func (v Visit) Last() Step {
	if len(v.Steps) == 0 {
		return Step{}
	}
	return v.Steps[len(v.Steps)-1]
}

// Send runs a frame through a Pod's pod_egress.
func (n *Node) Send(pod policy.PodName, frame []byte) Visit {
	n.tb.Helper()
	return n.visit(n.Datapath.PodEgress, skb{Ifindex: n.ifindex(pod)}, frame)
}

// Receive runs a frame through a Pod's pod_ingress, as if from another node: through
// the tunnel if there is one.
func (n *Node) Receive(pod policy.PodName, frame []byte) Visit {
	n.tb.Helper()
	return n.visit(n.Datapath.PodIngress, n.fromTunnel(pod), frame)
}

// ReceiveRouted runs a frame through a Pod's pod_ingress, as if the node had routed it from its uplink.
func (n *Node) ReceiveRouted(pod policy.PodName, frame []byte) Visit {
	n.tb.Helper()
	return n.visit(n.Datapath.PodIngress, skb{Ifindex: n.ifindex(pod), IngressIfindex: uplink}, frame)
}

func (n *Node) fromTunnel(pod policy.PodName) skb {
	n.tb.Helper()
	var config bpf.Config
	n.check(n.Datapath.ConfigMap.Lookup(uint32(0), &config))
	return skb{Ifindex: n.ifindex(pod), IngressIfindex: cmp.Or(config.TunnelIfindex, uplink)}
}

// ReceiveFrom runs a frame through a Pod's pod_ingress, as if from the veth of
// another Pod of the node, or from the node itself if sender is empty.
func (n *Node) ReceiveFrom(sender, pod policy.PodName, frame []byte) Visit {
	n.tb.Helper()
	return n.visit(n.Datapath.PodIngress, skb{Ifindex: n.ifindex(pod), IngressIfindex: n.ifindex(sender)}, frame)
}

// Time returns the mean nanoseconds that a program takes for a frame on a Pod's
// veth, as if from the tunnel, and whether it drops the frame.
func (n *Node) Time(prog *ebpf.Program, pod policy.PodName, frame []byte) (ns float64, dropped bool) {
	n.tb.Helper()
	const runs = 100_000
	// The kernel's own figure is in whole nanoseconds.
	run, start := ebpf.RunOptions{Data: frame, Context: n.fromTunnel(pod), Repeat: runs}, time.Now()
	action, err := n.run(prog, &run)
	n.check(err)
	return float64(time.Since(start)) / runs, action == actionDrop
}

// Prober returns a function that runs a frame through one of a Pod's hooks, and reports
// whether it drops. Another goroutine may call it while the node changes, or restarts.
func (n *Node) Prober(hook bpf.Hook, pod policy.PodName, frame []byte) func() (dropped bool, err error) {
	n.tb.Helper()
	prog, err := n.Datapath.Program(hook).Clone()
	n.check(err)
	n.tb.Cleanup(func() { prog.Close() })
	ctx := skb{Ifindex: n.ifindex(pod)}
	if hook == bpf.HookPodIngress {
		ctx = n.fromTunnel(pod)
	}
	return func() (bool, error) {
		action, err := n.run(prog, &ebpf.RunOptions{Data: frame, Context: ctx})
		return action == actionDrop, err
	}
}

// skb is struct __sk_buff, up to the fields that the hooks read.
type skb struct {
	_                       [9]uint32
	IngressIfindex, Ifindex uint32
}

func (n *Node) visit(prog *ebpf.Program, ctx skb, frame []byte) Visit {
	n.tb.Helper()
	if ctx.Ifindex == 0 {
		n.tb.Fatalf("the Pod is not on %s", n.Name)
	}
	run := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+maxGrowth), Context: ctx}
	action, err := n.run(prog, &run)
	n.check(err)
	steps, err := n.readSteps()
	n.check(err)
	return Visit{
		Dropped: action == actionDrop, ToKernel: action != actionDrop && action != actionRedirect, Frame: run.DataOut, Steps: steps,
		Untouched: int32(action) == actionNext && bytes.Equal(run.DataOut, frame),
	}
}

// run runs a program in the node's network namespace. Going there and back costs a fraction of what waking Do's thread does.
func (n *Node) run(prog *ebpf.Program, opts *ebpf.RunOptions) (action uint32, err error) {
	runtime.LockOSThread()
	if err = netns.Set(n.netns); err == nil {
		action, err = prog.Run(opts)
	}
	if err := netns.Set(n.home); err != nil {
		return 0, err // The thread stays locked, and so ends with its goroutine.
	}
	runtime.UnlockOSThread()
	return action, err
}

// readSteps returns none for a frame that no trace shows, such as ARP.
func (n *Node) readSteps() ([]Step, error) {
	n.ring.SetDeadline(time.Unix(1, 0))
	var steps []Step
	for n.ring.AvailableBytes() > 0 {
		record, err := n.ring.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return nil, err
		}
		var visit bpf.Visit
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&visit)), unsafe.Sizeof(visit)), record.RawSample)
		for _, s := range visit.Steps[:visit.StepCount] {
			step := Step{Reason: trace.Reason(s.Reason), Verdict: nodev1.Verdict(s.Verdict), IsEvent: s.IsEvent != 0}
			if visit.Nat.Daddr != 0 {
				step.Destination = netip.AddrPortFrom(bpf.ToAddr(visit.Nat.Daddr), bpf.SwapPort(visit.Nat.Dport))
			}
			if s.Set != 0 {
				step.Decision = n.names.Rule(s.Set, s.Rule)
			}
			steps = append(steps, step)
		}
	}
	return steps, nil
}
