package policy

import (
	"net/netip"
	"slices"
)

// Flow is a flow as its initiator opens it, seen from one of its ends.
type Flow struct {
	// Peer is the address of the other end.
	Peer     netip.Addr
	Protocol Protocol
	// Port is the destination port, where the protocol has one.
	Port uint16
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
}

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
func (m *Model) Evaluate(pod *Pod, dir Direction, flow Flow) Decisions {
	peer := m.PodAt(m.VpcOf(pod), flow.Peer)
	var decisions Decisions
	for _, layer := range m.Layers(pod, dir) {
		decisions = append(decisions, layer.decide(flow, peer))
	}
	return decisions
}

func (l Layer) decide(flow Flow, peer *Pod) Decision {
	for _, list := range l.Lists {
		for i := range list.Rules {
			if rule := &list.Rules[i]; rule.matchesPeer(flow.Peer, peer) && rule.matchesPort(flow) {
				return Decision{Layer: l.Kind, Allowed: !rule.Deny, By: []Ref{list.Owner}, Rule: rule}
			}
		}
	}
	return Decision{Layer: l.Kind, Allowed: l.Open, By: l.Owners, Fault: l.Fault}
}

// matchesPeer takes a nil pod for an address that no Pod of the Vpc owns.
func (r *Rule) matchesPeer(addr netip.Addr, pod *Pod) bool {
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(p Peer) bool {
		if p.Group != "" {
			return pod != nil && slices.Contains(pod.Groups, p.Group)
		}
		return p.CIDR.Contains(addr)
	})
}

func (r *Rule) matchesPort(flow Flow) bool {
	return len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(p Port) bool {
		return p.Protocol == flow.Protocol && (p.AllPorts() || p.From <= flow.Port && flow.Port <= p.To)
	})
}
