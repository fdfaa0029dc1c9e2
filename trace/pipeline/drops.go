//go:build linux

package pipeline

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/kernel"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// sumInterval is how often a flow's further kernel drops become one event.
const sumInterval = 500 * time.Millisecond

// DropCount is how many of an endpoint's packets the kernel has dropped in one way.
type DropCount struct {
	// Endpoint is zero for the Pods that have left.
	Endpoint uint32
	// Reason is the kernel's name.
	Reason string
	// Cause goes by the reason alone. An event's may say more.
	Cause   nodev1.EventCause
	Where   nodev1.Place
	Packets uint64
}

// KernelDrops returns the exact counts of Config.Watcher, if there is one. Several may differ only in their Packets.
func (p *Pipeline) KernelDrops() ([]DropCount, error) {
	if p.watcher == nil {
		return nil, nil
	}
	counts, err := p.watcher.Counts()
	var list []DropCount
	for key, n := range counts {
		reason := p.watcher.Reason(key.Kind)
		list = append(list, DropCount{Endpoint: key.Endpoint, Reason: reason, Cause: dropCause(key.Kind, reason), Where: nodev1.Place(key.Kind.Place), Packets: n})
	}
	return list, err
}

// flushDrops has the kernel send its sums until ctx ends.
func (p *Pipeline) flushDrops(ctx context.Context) error {
	ticker := time.NewTicker(sumInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := p.watcher.Flush(); err != nil {
			return err
		}
	}
}

func (p *Pipeline) readDrops() error {
	var records []visit.Record
	ends := newEndNamer(p.names)
	for {
		raw, err := p.dropRing.Read()
		if errors.Is(err, kernel.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		records = append(records, p.nameDrop(ends, raw))
		if len(records) < batchVisits {
			if !p.dropRing.Drained() {
				continue
			}
			// The packet's steps at the hooks are in the other ring, and should go first.
			time.Sleep(2 * linger)
		}
		p.publish(records)
		records = records[:0]
	}
}

// nameDrop makes a kernel drop a visit with one step.
func (p *Pipeline) nameDrop(ends *endNamer, raw *bpf.KernelDrop) visit.Record {
	// The compiler adds suffixes such as ".isra.0", and the kernel a module's name.
	function, _, _ := strings.Cut(unix.ByteSliceToString(raw.Function[:]), " ")
	function, _, _ = strings.Cut(function, ".")
	if strings.HasPrefix(function, "0x") {
		function = "" // a kernel without symbols gives the address
	}
	drop := &visit.KernelDrop{
		Reason: p.watcher.Reason(raw.Kind), Function: function, Interface: unix.ByteSliceToString(raw.Interface[:]),
		Where: nodev1.Place(raw.Kind.Place), Passage: nodev1.Passage(raw.Kind.Passage), Count: raw.Count, MTU: cmp.Or(raw.Mtu, uint32(raw.Quote.Mtu)),
	}
	flow := &raw.Flow
	v := visit.Visit{
		Time: p.clock.Wall(raw.TimeNs), Epoch: p.names.Epoch(), VpcID: flow.Scope,
		Hook: uint8(nodev1.Hook_HOOK_KERNEL), Direction: raw.Direction,
		EtherType: etherTypeOf(flow.Daddr.Addr()), IsIP: true, Length: raw.Length, IPID: cmp.Or(raw.FragmentId, uint32(raw.IpId)), Digest: raw.Digest,
		FragmentOffset: raw.FragmentOffset, MoreFragments: raw.MoreFragments != 0,
		Saddr: bpf.Address(flow.Saddr), Daddr: bpf.Address(flow.Daddr),
		Proto: flow.Proto, Sport: bpf.SwapPort(flow.Sport), Dport: bpf.SwapPort(flow.Dport),
		TCPSeq: raw.TcpSeq, TCPFlags: raw.TcpFlags, ICMPType: flow.IcmpType, ICMPCode: raw.IcmpCode,
		RealKind: raw.Real.Kind, RealAddr: bpf.Address(raw.Real.Addr), RealPort: bpf.SwapPort(raw.Real.Port),
	}
	if q, to := &raw.Quote, bpf.Address(raw.Quote.Daddr); to.Addr().IsValid() {
		v.Quote = &visit.Quote{
			To: ends.peer(flow.Endpoint, flow.Scope, to), Daddr: to, Sport: bpf.SwapPort(q.Sport), Dport: bpf.SwapPort(q.Dport), Proto: q.Proto,
		}
	}
	if bpf.Hook(flow.Hook) == bpf.HookPodEgress {
		v.Src, v.Dst = ends.own(flow.Endpoint), ends.peer(flow.Endpoint, flow.Scope, bpf.Address(raw.Receiver))
	} else {
		v.Src, v.Dst = ends.peer(flow.Endpoint, flow.Scope, bpf.Address(raw.Sender)), ends.own(flow.Endpoint)
	}
	v.Service = ends.service(&v, bpf.Address(raw.Dialled.Addr), raw.Dialled.Port)
	var receiver string
	if v.Dst != nil {
		receiver = v.Dst.Pod
	}
	cause := dropCause(raw.Kind, drop.Reason)
	// The kernel gives a reason where ARP fails, and none where neighbour discovery does.
	if function == "ndisc_error_report" || function == "neigh_invalidate" {
		cause = nodev1.EventCause_EVENT_CAUSE_NO_NEIGHBOUR
	}
	found := p.namer.diagnose(Fault{
		Cause: cause, Where: drop.Where, Pod: receiver,
		To: netip.AddrPortFrom(v.Daddr.Addr(), v.Dport), Protocol: v.Proto,
	})
	step := visit.Step{
		Reason: uint32(trace.KernelDrop), Verdict: nodev1.Verdict_VERDICT_DROP, Ordinary: raw.IsEvent != 0,
		Cause: found.Cause, Note: dropNote(raw, drop.Reason, found.Note), Drop: drop,
	}
	v.Path = visit.NewPath([]visit.Step{step})
	return visit.Record{Visit: v, Traces: raw.Traces, HeaderID: raw.IpId, Monotonic: raw.TimeNs}
}
