package recording

import (
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// logFlows makes flows of the events in logs, as the nodes would have counted them.
type logFlows struct {
	// denied holds when flows were last denied, so that a packet which is sent again makes no new flow.
	denied map[denial]int64
	// halves holds the first packets that only one hook has reported so far.
	halves map[packet]half
	// forgot is set once halves has been emptied for lack of room.
	forgot bool
}

// remembered bounds each of the maps of logFlows.
const remembered = 1 << 16

type denial struct {
	flow.Flow
	hook   nodev1.Hook
	reason uint32
}

// packet is what stays of a packet when a Service's address is replaced.
type packet struct {
	source  netip.AddrPort
	id, seq uint32
}

// half is the record of one hook, and the answer of its node.
type half struct {
	history.Record
	answer *history.Answer
}

// add counts an event in its node's answer.
func (l *logFlows) add(answer *history.Answer, e *nodev1.Event) {
	f := flowOf(e)
	if f == nil || event.Denied(e) && l.repeats(e) {
		return
	}
	own := half{history.Record{Time: time.Unix(0, e.GetTime()).Truncate(time.Minute).UnixNano(), Flow: f}, answer}
	answer.Add(own.Record)
	if f.GetCounts().GetOpened() > 0 && f.GetSrc().GetPod() != "" {
		l.join(packet{flow.Of(e).From.AddrPort(), event.PacketID(e), e.GetTcpSeq()}, own)
	}
}

// join tells a client's flow to a Service which backend its first packet reached. Otherwise the
// client's and the server's would count as two.
func (l *logFlows) join(p packet, own half) {
	other, seen := l.halves[p]
	if !seen || other.Flow.GetRole() == own.Flow.GetRole() {
		if len(l.halves) >= remembered {
			clear(l.halves)
			l.forgot = true
		}
		l.halves[p] = own
		return
	}
	delete(l.halves, p)
	client, server := own, other
	if own.Flow.GetRole() == nodev1.FlowRole_FLOW_ROLE_SERVER {
		client, server = other, own
	}
	if backend := server.Flow.GetDst(); client.Flow.GetDst().GetPod() == "" {
		led := proto.CloneOf(client.Flow)
		led.Counts, led.Backends = nil, []*nodev1.FlowEnd{{Workload: backend.GetWorkload(), Port: backend.GetPort()}}
		if backend.GetWorkload() == "" {
			led.Backends[0].Pod = backend.GetPod()
		}
		client.answer.Add(history.Record{Time: client.Time, Flow: led})
	}
}

// repeats reports whether a denial is one of a flow that was denied just before.
func (l *logFlows) repeats(e *nodev1.Event) bool {
	// Linux sends a SYN again for two minutes.
	const retries = 2 * time.Minute
	key := denial{flow.Of(e).Unnamed(), e.GetHook(), e.GetReason()}
	last, seen := l.denied[key]
	if len(l.denied) >= remembered {
		clear(l.denied)
	}
	l.denied[key] = e.GetTime()
	return seen && time.Duration(e.GetTime()-last).Abs() <= retries
}

// countsOf returns what an event adds to the counts of its flow.
func countsOf(e *nodev1.Event) *nodev1.FlowCounts {
	switch kind := event.ReasonOf(e).Kind; {
	case kind == event.Admit, kind == event.AdmitUntracked:
		return &nodev1.FlowCounts{Opened: 1}
	case kind != event.Deny && kind != event.Revoke:
		return nil
	case e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT:
		return &nodev1.FlowCounts{Audited: 1} // Its admission follows.
	case kind == event.Revoke:
		return &nodev1.FlowCounts{Revoked: 1}
	}
	return &nodev1.FlowCounts{Opened: 1, Denied: 1}
}

// flowOf returns the flow that an event counts for, or nil.
func flowOf(e *nodev1.Event) *nodev1.Flow {
	dir, atPod := flow.Side(e)
	counts, f := countsOf(e), flow.Of(e).WithoutIdentifier()
	if counts == nil || !atPod || f.Protocol < 0 {
		return nil
	}
	end := func(e flow.End, port uint16) *nodev1.FlowEnd {
		return &nodev1.FlowEnd{Pod: string(e.Pod), Workload: string(e.Workload), Name: e.Name, Address: e.Addr.AsSlice(), Port: uint32(port)}
	}
	row := &nodev1.Flow{
		Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: end(f.From, 0), Dst: end(f.To, f.To.Port),
		Proto: uint32(f.Protocol), Dport: uint32(f.To.Port), Service: f.Via, Counts: counts,
	}
	switch {
	case dir == policy.Ingress && f.From.Pod != "":
		row.Role, row.Service = nodev1.FlowRole_FLOW_ROLE_SERVER, "" // The client's row names it.
	case dir == policy.Ingress:
		row.Role = nodev1.FlowRole_FLOW_ROLE_SERVER
	case f.To.Pod != "" && f.Backend.IsValid():
		row.Dst.Port = uint32(f.Backend.Port())
	}
	return row
}
