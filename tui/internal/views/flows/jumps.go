package flows

import (
	"fmt"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/events"
)

// bindings returns the keys that all three pages have for their selected row, which may be nil.
func (rd *reader) bindings(r *row) []keys.Binding {
	show := func(terms ...string) func() {
		return func() { rd.console.Push(events.Open(rd.console, strings.Join(append(terms, r.terms()...), " "))) }
	}
	known := r != nil && !r.summed()
	return []keys.Binding{
		keys.Bind("d", "drops", "the events of its failures", show("(verdict=drop|audit or reason=refused|unanswered|reset)")).If(known && r.health != healthy),
		keys.Bind("v", "events", "all its events", show()).If(known && !view.InPast(rd.console)).Minor(),
		rd.windowKey(),
	}
}

// summed reports whether the row stands for peers that a node could not tell apart.
func (r *row) summed() bool {
	return r.Src.Kind == traffic.KindOther || r.Dst.Kind == traffic.KindOther
}

// ends returns a row's source and destination. A workload stands for all its Pods, and
// any other end has an address only if it has had no other.
func (r *row) ends() (from, to flow.End) {
	end := func(group traffic.End, of func(traffic.Pair) flow.End) flow.End {
		switch first := of(r.Pairs[0]); {
		case first.Pod != "" && (r.ofPods || group.Kind == policy.KindPod):
			return flow.End{Pod: first.Pod}
		case group.Namespace != "":
			return flow.End{Workload: group.Workload()}
		case slices.ContainsFunc(r.Pairs, func(p traffic.Pair) bool { return of(p).Addr != first.Addr }):
			return flow.End{Name: first.Name}
		default:
			return flow.End{Name: first.Name, Addr: first.Addr}
		}
	}
	return end(r.Src, func(p traffic.Pair) flow.End { return p.From }), end(r.Dst, func(p traffic.Pair) flow.End { return p.To })
}

// flowOf returns the flow that other views open on. r may be nil.
func flowOf(r *row) (view.Flow, bool) {
	if r == nil {
		return view.Flow{}, false
	}
	if r.summed() {
		return view.Flow{Cluster: r.Cluster}, false
	}
	f := flow.Flow{Protocol: r.Protocol}
	f.From, f.To = r.ends()
	switch {
	case r.Service == "":
		f.To.Port = r.Port
	case r.ofPods && f.To.Pod != "":
		f.To.Port = r.Pairs[0].To.Port
	default:
		f.To, f.Via = flow.End{Port: r.Port}, r.Service
	}
	return view.Flow{Flow: f, Cluster: r.Cluster, InFamily: r.Pairs[0].Family()}, true
}

// terms returns the filter of a row's events. It takes either end for each, since a reply has them the other way round.
func (r *row) terms() []string {
	from, to := r.ends()
	source, destination := term(from), term(to)
	if source == destination && from.Workload != "" {
		source, destination = "src_"+source, "dst_"+destination
	}
	// At the client's hook a packet still has the Service's address and port.
	if service := "service=" + r.Service; r.Service != "" && destination == "" {
		destination = service
	} else if r.Service != "" && to.Pod == "" {
		destination = "(" + service + " or " + destination + ")"
	}
	if !r.Protocol.HasPorts() {
		return []string{source, destination, "proto=" + r.Protocol.String()}
	}
	ports := []uint16{r.Port}
	for _, p := range r.Pairs {
		if p.To.Port != 0 && !slices.Contains(ports, p.To.Port) {
			ports = append(ports, p.To.Port)
		}
	}
	return []string{source, destination, "proto=" + r.Protocol.String(), "port=" + text.Join(ports, "|", func(p uint16) string { return fmt.Sprint(p) })}
}

func term(e flow.End) string {
	switch {
	case e.Pod != "":
		return "pod=" + string(e.Pod)
	case e.Workload != "":
		return "workload=" + string(e.Workload)
	case e.Addr.IsValid():
		return "ip=" + e.Addr.String()
	case e.Name != "":
		// A DNS name is untrusted, and a filter's quotes have no escapes.
		return `name="` + strings.ReplaceAll(e.Name, `"`, "*") + `"`
	}
	return ""
}
