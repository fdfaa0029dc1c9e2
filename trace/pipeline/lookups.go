//go:build linux

package pipeline

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// FailedLookup is a DNS lookup that did not give a Pod what it asked for.
type FailedLookup struct {
	// Name and Type are the event's dns_name and dns_type.
	Name, Type string
	Cause      nodev1.EventCause
	// Packet is the query, or the answer if a hook dropped that.
	Packet bpf.DNSHead
}

// ReportLookup makes a failed lookup an event, with the ends of its query.
func (p *Pipeline) ReportLookup(f FailedLookup) {
	flow, what := f.Packet.Flow, "query"
	if flow.Hook == bpf.HookPodIngress {
		flow.Saddr, flow.Daddr, flow.Sport, flow.Dport, what = flow.Daddr, flow.Saddr, flow.Dport, flow.Sport, "answer"
	}
	raw := bpf.Visit{
		TimeNs: uint64(bpfmap.Now()), Epoch: p.names.Epoch(), Endpoint: flow.Endpoint, VpcId: flow.Scope, Hook: bpf.HookPodEgress, EtherType: etherTypeOf(flow.Daddr.Addr()),
		Src: flow.Saddr, Dst: flow.Daddr, Sport: flow.Sport, Dport: flow.Dport, Proto: flow.Proto, Real: f.Packet.Real,
	}
	var records [1]visit.Record
	newNamer(p.names, nil).name(&records[0], &raw, p.clock.Wall(raw.TimeNs))

	step := visit.Step{
		Reason: uint32(trace.DNSFailed), Verdict: nodev1.Verdict_VERDICT_PASS, Cause: f.Cause, Ordinary: true,
		Lookup: &visit.Lookup{Name: f.Name, Type: f.Type},
	}
	if f.Packet.Reason != 0 {
		drop := p.dropOf(&f.Packet)
		step.Policy, step.Rule, step.RuleName, step.RuleText = drop.GetPolicy(), drop.GetRule(), drop.GetRuleName(), drop.GetRuleText()
		step.Note = "The " + what + " was dropped: " + event.Clause(drop)
	}
	v := &records[0].Visit
	v.Direction, v.Path = uint8(nodev1.Direction_DIRECTION_REQUEST), visit.NewPath([]visit.Step{step})
	p.publish(records[:])
}

// dropOf returns as much of a dropped packet's event as explains the drop.
func (p *Pipeline) dropOf(packet *bpf.DNSHead) *nodev1.Event {
	var d Decision
	if packet.Set != 0 {
		d = p.names.Rule(packet.Set, packet.Rule)
	}
	flow := &packet.Flow
	return &nodev1.Event{
		Hook: nodev1.Hook(flow.Hook), Reason: uint32(packet.Reason), Verdict: nodev1.Verdict_VERDICT_DROP, Direction: nodev1.Direction(packet.Direction),
		Proto: uint32(flow.Proto), Saddr: flow.Saddr.Addr().AsSlice(), Daddr: flow.Daddr.Addr().AsSlice(),
		Sport: uint32(bpf.SwapPort(flow.Sport)), Dport: uint32(bpf.SwapPort(flow.Dport)),
		Policy: d.Policy, Rule: d.Rule, RuleName: d.RuleName, RuleText: d.RuleText, Note: d.Note,
		Cause: event.LookupReason(uint32(packet.Reason)).CauseOf(event.Decision{Policy: d.Policy, Rule: d.Rule, Cause: d.Cause}),
	}
}
