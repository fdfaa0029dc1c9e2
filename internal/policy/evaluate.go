package policy

import (
	"net/netip"
	"slices"
)

// Query is what one Pod's rules are asked about a flow.
type Query struct {
	// Peer is the address of the other end.
	Peer     netip.Addr
	Protocol Protocol
	// Port is the destination port, where the protocol has one.
	Port uint16
	// Open marks a flow that was admitted before. It lasts while any backend of
	// its Service is allowed, where a new one needs all of them.
	Open bool
}

// Decision is what one layer makes of a flow.
type Decision struct {
	Layer   LayerKind
	Allowed bool
	// By is the object whose Rule decided, or else all that are attached.
	By []Ref
	// Rule is nil for an omitted direction, a default deny and a fault.
	Rule *Rule
	// Fault says why the layer fails closed.
	Fault string
	// Note is set when NetworkPolicy decided without its rules.
	Note Note
	// Service is set when NetworkPolicy judged a Service's address, and Backend
	// when that one of its backends decided.
	Service *Service
	Backend netip.AddrPort
}

// Note is a reason that lies outside the rules.
type Note string

// The notes, as events carry them.
const (
	NoteOwnNode    Note = "the Pod's own node is always admitted"
	NoteNoBackends Note = "the Service has no ready backend for this port"
)

// Decisions holds a Decision for each attached layer, in order.
type Decisions []Decision

// Allowed reports whether no layer denies.
func (ds Decisions) Allowed() bool { return ds.Denial() == nil }

// Denial returns the decision that drops the flow, or nil.
func (ds Decisions) Denial() *Decision {
	for i := range ds {
		if !ds[i].Allowed {
			return &ds[i]
		}
	}
	return nil
}

// Evaluate judges a new flow at one Pod. It is the reference for the programs:
// a linear scan that asks every layer, where they stop at the first that denies.
func (m *Model) Evaluate(pod *Pod, dir Direction, flow Query) Decisions {
	return m.Decide(m.Layers(pod, dir), pod, dir, flow)
}

// Decide is Evaluate for a caller that keeps the Pod's layers.
func (m *Model) Decide(layers []Layer, pod *Pod, dir Direction, flow Query) Decisions {
	var decisions Decisions
	for _, layer := range layers {
		if layer.Kind == LayerNetworkPolicy && m.VpcOf(pod).Name == DefaultVpc {
			decisions = append(decisions, m.decideChained(layer, pod, dir, flow))
		} else {
			decisions = append(decisions, layer.decide(m.resolve(pod, dir, flow)))
		}
	}
	return decisions
}

// decideChained is NetworkPolicy in Vpc default, the one that has nodes and Services.
func (m *Model) decideChained(layer Layer, pod *Pod, dir Direction, flow Query) Decision {
	if node := m.Nodes[pod.Node]; dir == Ingress && node != nil && slices.Contains(node.Addresses, flow.Peer) {
		return Decision{Layer: layer.Kind, Allowed: true, By: layer.Owners, Note: NoteOwnNode}
	}
	target, isService := m.Target(flow)
	if dir == Ingress || !isService {
		return layer.decide(m.resolve(pod, dir, flow))
	}

	// The first backend speaks for all, unless one settles the matter: a denied one
	// for a new flow, an allowed one for an open flow.
	decision := Decision{Layer: layer.Kind, By: layer.Owners, Note: NoteNoBackends, Service: target.Service}
	for i, backend := range target.Backends {
		d := layer.decide(m.resolve(pod, dir, Query{Peer: backend.Addr(), Protocol: flow.Protocol, Port: backend.Port()}))
		d.Service, d.Backend = target.Service, backend
		if d.Allowed == flow.Open {
			return d
		}
		if i == 0 {
			decision = d
		}
	}
	return decision
}

// resolved is a flow, with what the model knows of its ends.
type resolved struct {
	Query

	model *Model
	// peer and destination are nil for an address that no Pod of the Vpc owns.
	peer, destination *Pod
}

func (m *Model) resolve(pod *Pod, dir Direction, flow Query) resolved {
	q := resolved{Query: flow, model: m, peer: m.PodAt(m.VpcOf(pod), flow.Peer), destination: pod}
	if dir == Egress {
		q.destination = q.peer
	}
	return q
}

func (l Layer) decide(q resolved) Decision {
	for _, list := range l.Lists {
		for i := range list.Rules {
			if rule := &list.Rules[i]; rule.matchesPort(q) && rule.matchesPeer(q) {
				return Decision{Layer: l.Kind, Allowed: rule.Action == Allow, By: []Ref{list.Owner}, Rule: rule}
			}
		}
	}
	return Decision{Layer: l.Kind, Allowed: l.Open, By: l.Owners, Fault: l.Fault}
}

func (r *Rule) matchesPeer(q resolved) bool {
	holds := func(p netip.Prefix) bool { return p.Contains(q.Peer) }
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(p Peer) bool {
		switch {
		case p.Group != "":
			return q.peer != nil && slices.Contains(q.peer.Groups, p.Group)
		case p.Selector != nil:
			return q.peer != nil && q.model.Selects(p.Selector, q.peer.Identity())
		}
		return holds(p.CIDR) && !slices.ContainsFunc(p.Except, holds)
	})
}

func (r *Rule) matchesPort(q resolved) bool {
	return len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(p Port) bool {
		switch {
		case p.Protocol != q.Protocol:
			return false
		case p.Name != "":
			return q.destination != nil && slices.Contains(q.destination.Ports, NamedPort{p.Name, q.Protocol, q.Port})
		}
		return p.AllPorts() || p.From <= q.Port && q.Port <= p.To
	})
}
