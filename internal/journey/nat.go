package journey

import (
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
)

// nat is a Service that the trace follows: a packet leaves its Pod for the Service's
// address, and reaches a backend's. It has only the traced ports.
type nat struct {
	client.Service
	// source is the trace's source, if it has one. As its own backend it sees its
	// packets come from its node.
	source netip.Addr
	// growing says that a backend may turn up that is not known yet.
	growing bool
}

// Follow makes the Joiner see packets through a selector's Service, if it has one. That holds
// for the unfinished journeys too, since their packets may have gone to a new backend.
func (j *Joiner) Follow(s client.Selector) {
	j.nat = nil
	if s.ToService != nil {
		j.nat = &nat{Service: *s.ToService, source: s.From.Addr, growing: j.growing}
		j.nat.Ports = s.ToService.Select(s.Protocol, s.To.Port)
	}
	for _, twins := range j.open {
		for _, journey := range twins {
			journey.nat = j.nat
		}
	}
}

// serves reports whether an end is the Service or a backend of it. Later
// fragments may lack the port.
func (n *nat) serves(e flow.End) bool {
	return e.Addr == n.Addr || slices.ContainsFunc(n.Ports, func(p client.ServicePort) bool {
		is := func(b client.Backend) bool {
			return b.Addr() == e.Addr && (b.Port() == e.Port || e.Port == 0 && e.Addr != n.source)
		}
		return slices.ContainsFunc(p.Backends, is) || slices.ContainsFunc(p.Former, is)
	})
}

// flowOf returns a flow that is the same on both sides of the translation.
func (n *nat) flowOf(e *nodev1.Event) flow.Flow {
	return n.untranslated(betweenHooks(e).Unnamed())
}

// betweenHooks returns a packet's ends as both of its Pods' hooks can tell them.
func betweenHooks(e *nodev1.Event) flow.Flow {
	kind := e.GetRealKind()
	if kind == nodev1.RealKind_REAL_KIND_VPC_BACKEND {
		// A Pod that is its own backend is masqueraded as the Service, which the receiving hook undoes.
		if opened := flow.Of(e); opened.Backend.Addr() == opened.From.Addr {
			f := flow.AsSeen(e)
			f.To = flow.End{Addr: opened.Backend.Addr(), Port: opened.Backend.Port()}
			if e.GetDirection() == nodev1.Direction_DIRECTION_REPLY {
				return f.Reverse()
			}
			return f
		}
	}
	if flow.Translated(e) && kind != nodev1.RealKind_REAL_KIND_MASQUERADED {
		return flow.BeyondHook(e)
	}
	return flow.Unmasqueraded(e)
}

// Receiver names the Pod that an event's packet is for: the one at its address, or the backend
// in the Vpc that its hook picked. It is empty if the event does not tell.
func Receiver(e *nodev1.Event) string {
	if e.GetRealKind() == nodev1.RealKind_REAL_KIND_VPC_BACKEND && e.GetDirection() != nodev1.Direction_DIRECTION_REPLY {
		return e.GetBackendPod()
	}
	return e.GetDstPod()
}

func (n *nat) untranslated(f flow.Flow) flow.Flow {
	switch {
	case n == nil:
		return f
	case n.serves(f.To) && f.From.Addr != n.Addr:
		return n.dialled(f)
	case n.serves(f.From):
		return n.dialled(f.Reverse()).Reverse()
	default:
		return f
	}
}

// dialled undoes the translation of a request. It drops the Service's port, since
// several may lead to one target.
func (n *nat) dialled(f flow.Flow) flow.Flow {
	if f.To.Addr == n.source {
		f.From.Addr = n.source
	}
	f.To = flow.End{Addr: n.Addr}
	return f
}

// backends returns those behind a flow's destination, and whether the Service declares its port.
func (n *nat) backends(f flow.Flow) ([]client.Backend, bool) {
	if n != nil && f.To.Addr == n.Addr {
		for _, p := range n.Ports {
			if p.Protocol == f.Protocol && p.Port == f.To.Port {
				return p.All(), true
			}
		}
	}
	return nil, false
}

func pods(backends []client.Backend) []string {
	var names []string
	for _, b := range backends {
		if b.Pod != nil {
			names = append(names, b.Pod.GetName())
		}
	}
	return names
}

// fromBackend reports whether the packet has the Service as its source, so that a
// backend's pod_egress may yet report it.
func (n *nat) fromBackend(e *nodev1.Event) bool {
	if e.GetRealKind() == nodev1.RealKind_REAL_KIND_VPC_BACKEND {
		return true
	}
	f := headersOf(e).Reverse()
	if quoted, ok := flow.Quoted(e); ok && quoted.To.Addr == f.To.Addr {
		f = quoted
	}
	backends, _ := n.backends(f)
	return len(pods(backends)) > 0
}

// onward judges a packet that left its Pod for an address that is no Pod's.
func (j *Journey) onward(o Outcome) Outcome {
	f := headersOf(o.Event)
	backends, declared := j.nat.backends(f)
	// Where the event names the backend that the packet got, no other is waited for.
	picked := flow.Of(o.Event).Backend
	if i := slices.IndexFunc(backends, func(b client.Backend) bool { return b.AddrPort == picked }); i >= 0 {
		backends = backends[i : i+1]
	}
	o.awaited = pods(backends)
	switch {
	case declared && len(backends) == 0 && j.nat.growing && !j.overdue:
		o.Fate = Underway
	case declared && len(backends) == 0:
		o.Fate = Missing
	case len(o.awaited) == 0:
		o.Fate = Forwarded
		// The reply of a hairpin is sent to the node, which hands it back. If no
		// hook reports that, the node itself had dialled.
		if j.nat != nil && f.From.Addr == j.nat.source && j.nat.serves(f.From) && !j.overdue {
			o.Fate = Underway
		}
	case j.overdue && len(o.awaited) < len(backends):
		o.Fate = Forwarded
	case j.overdue:
		o.Fate = Missing
	}
	return o
}

// Service names the Service whose address the packet had at some hook, or is empty.
func (j *Journey) Service() string {
	for _, visit := range j.Visits {
		if f := headersOf(visit.last()); j.nat != nil && (f.To.Addr == j.nat.Addr || f.From.Addr == j.nat.Addr) {
			return j.nat.Name
		} else if e := visit.last(); flow.Translated(e) && e.GetService() != "" {
			return e.GetService()
		}
	}
	return ""
}

// Translation says how the packet's addresses changed on the way to a visit, as in
// "destination 10.96.0.10:80 became 10.244.2.10:8080", or is empty. What a hook itself changes is in its steps.
func (j *Journey) Translation(visit int) string {
	if visit == 0 || j.nat == nil {
		return ""
	}
	before, after := flow.BeyondHook(j.Visits[visit-1].last()), flow.BeyondHook(j.Visits[visit].last())
	// Not every hook knows the ports of a later fragment.
	if before.From.Addr == after.From.Addr {
		before.From = after.From
	}
	if before.To.Addr == after.To.Addr {
		before.To = after.To
	}
	return strings.Join(event.Differences(before, after), ", ")
}
