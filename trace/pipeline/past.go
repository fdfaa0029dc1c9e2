//go:build linux

package pipeline

import (
	"context"
	"net/netip"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// Failures follows the drops, audit verdicts and failed flows from the oldest that is kept, on the
// terms of Events. Flows that were only admitted cost it nothing, and no event waits for a name.
func (p *Pipeline) Failures(ctx context.Context, send func(*nodev1.EventBatch) error) error {
	sub := p.hub.Denied()
	defer sub.Close()
	return p.newStream(sub, nil, send).run(ctx)
}

// Recall sends the events that are kept from a time on, on the terms of Events. It returns the
// times after which all failures, and all admissions, are kept. Each is zero until one has gone.
func (p *Pipeline) Recall(ctx context.Context, since int64, send func(*nodev1.EventBatch) error) (failures, admissions int64, err error) {
	if err := p.countLosses(); err != nil {
		return 0, 0, p.status(err)
	}
	sub, err := p.hub.Events(since, false)
	if err != nil {
		return 0, 0, p.status(err)
	}
	defer sub.Close()
	// An audited flow's admission is a step of its denied visit.
	horizon := sub.Horizon()
	return horizon.Denied, max(horizon.Allowed, horizon.Denied), p.newStream(sub, nil, send).run(ctx)
}

// NameLate names the ends of an event that the node has learned of since. It
// reports whether the flow's initiator may be a Pod that it has yet to learn of.
func (p *Pipeline) NameLate(e *nodev1.Event) (awaited bool) {
	v := visit.Visit{
		Time: e.GetTime(), VpcID: e.GetVpcId(), Hook: uint8(e.GetHook()), Direction: uint8(e.GetDirection()), RealKind: uint8(e.GetRealKind()),
		IsIP: len(e.GetSaddr()) > 0 && len(e.GetDaddr()) > 0, PeerUnknown: e.GetPeerUnknown(),
		Src:   &trace.End{Pod: e.GetSrcPod(), Workload: e.GetSrcWorkload(), Name: e.GetSrcName()},
		Dst:   &trace.End{Pod: e.GetDstPod(), Workload: e.GetDstWorkload(), Name: e.GetDstName()},
		Saddr: addressOf(e.GetSaddr()), Daddr: addressOf(e.GetDaddr()), RealAddr: addressOf(e.GetRealAddr()),
	}
	nameLate(p.ends, &v)
	e.SrcPod, e.SrcWorkload, e.SrcName = v.Src.Pod, v.Src.Workload, v.Src.Name
	e.DstPod, e.DstWorkload, e.DstName = v.Dst.Pod, v.Dst.Workload, v.Dst.Name
	return lacksName(p.ends, &v)
}

func addressOf(b []byte) bpf.Address {
	addr, _ := netip.AddrFromSlice(b)
	return bpf.AddressOf(addr)
}
