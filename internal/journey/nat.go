package journey

import (
	"fmt"
	"net/netip"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// NAT is a Service that kube-proxy serves between the hooks: a packet leaves its
// Pod for the Service's address, and reaches a backend's.
type NAT struct {
	// Service is NAMESPACE/NAME.
	Service string
	Address netip.Addr
	// Client is the trace's source, if it has one. As its own backend it sees its
	// packets come from its node.
	Client netip.Addr
	Ports  []NATPort
}

// NATPort is a port that the Service declares.
type NATPort struct {
	Protocol policy.Protocol
	Port     uint16
	Backends []Backend
}

// Backend is a ready backend with its target port.
type Backend struct {
	Address netip.AddrPort
	// Pod is empty for one that has no hooks, such as a node.
	Pod string
}

// Follow makes the Joiner see packets through a Service. With nil it sees through none.
func (j *Joiner) Follow(nat *NAT) { j.nat = nat }

// serves reports whether an end is the Service or a backend of it. Later
// fragments may lack the port.
func (n *NAT) serves(addr netip.Addr, port uint32) bool {
	return addr == n.Address || slices.ContainsFunc(n.Ports, func(p NATPort) bool {
		return slices.ContainsFunc(p.Backends, func(b Backend) bool {
			return b.Address.Addr() == addr && (uint32(b.Address.Port()) == port || port == 0 && addr != n.Client)
		})
	})
}

// flowOf returns a flow that is the same on both sides of the translation.
func (n *NAT) flowOf(e *nodev1.Event) flowID {
	switch f := flowOf(e); {
	case n == nil:
		return f
	case n.serves(f.daddr, f.dport) && f.saddr != n.Address:
		return n.dialled(f)
	case n.serves(f.saddr, f.sport):
		return n.dialled(f.reversed()).reversed()
	default:
		return f
	}
}

// dialled undoes the translation of a request. It drops the Service's port, since
// several may lead to one target.
func (n *NAT) dialled(f flowID) flowID {
	if f.daddr == n.Client {
		f.saddr = n.Client
	}
	f.daddr, f.dport = n.Address, 0
	return f
}

// backends returns those behind an end, and whether the Service declares it.
func (n *NAT) backends(proto uint32, addr netip.Addr, port uint32) ([]Backend, bool) {
	if n != nil && addr == n.Address {
		for _, p := range n.Ports {
			if uint32(p.Protocol) == proto && uint32(p.Port) == port {
				return p.Backends, true
			}
		}
	}
	return nil, false
}

func pods(backends []Backend) []string {
	var names []string
	for _, b := range backends {
		if b.Pod != "" {
			names = append(names, b.Pod)
		}
	}
	return names
}

// fromBackend reports whether the packet comes from a Service that may have had a
// Pod send it.
func (n *NAT) fromBackend(e *nodev1.Event) bool {
	f := flowOf(e)
	backends, _ := n.backends(f.proto, f.saddr, f.sport)
	return len(pods(backends)) > 0
}

// onward judges a packet that left its Pod for an address that is no Pod's.
func (j *Journey) onward(o Outcome) Outcome {
	f := flowOf(o.Event)
	backends, declared := j.nat.backends(f.proto, f.daddr, f.dport)
	o.awaited = pods(backends)
	switch {
	case declared && len(backends) == 0:
		o.Fate = Missing
	case len(o.awaited) == 0:
		o.Fate = Forwarded
		// The reply of a hairpin is sent to the node, which hands it back. If no
		// hook reports that, the node itself had dialled.
		if j.nat != nil && f.saddr == j.nat.Client && j.nat.serves(f.saddr, f.sport) && !j.overdue {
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
		if f := flowOf(visit.last()); j.nat != nil && (f.daddr == j.nat.Address || f.saddr == j.nat.Address) {
			return j.nat.Service
		}
	}
	return ""
}

// Translation says how the packet's addresses changed on the way to a visit, as in
// "destination 10.96.0.10:80 became 10.244.2.10:8080", or is empty.
func (j *Journey) Translation(visit int) string {
	if visit == 0 || j.nat == nil {
		return ""
	}
	before, after := flowOf(j.Visits[visit-1].last()), flowOf(j.Visits[visit].last())
	var said string
	tell := func(end string, was, is netip.Addr, wasPort, isPort uint32) {
		if was == is {
			return
		}
		if said != "" {
			said += ", "
		}
		said += fmt.Sprintf("%s %s:%d became %s:%d", end, was, wasPort, is, isPort)
	}
	tell("destination", before.daddr, after.daddr, before.dport, after.dport)
	tell("source", before.saddr, after.saddr, before.sport, after.sport)
	return said
}
