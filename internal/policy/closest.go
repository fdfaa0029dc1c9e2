package policy

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Miss is an allow rule, and the ways in which a flow falls outside it.
type Miss struct {
	Owner Ref
	Rule  *Rule
	// Peer, Protocol and Port are set for what differs.
	Peer, Protocol, Port bool

	// portGap is how far the flow's port lies from the rule's nearest.
	portGap int
	// foreign is 1 if the rule was written for another kind of peer, as [Rule.meantFor] judges.
	foreign int
}

// Closest returns the allow rule that came nearest to matching a flow, in a layer
// where none matched. It reports false if the layer allows nothing.
//
// A rule for the same service is nearest, since it says who may use it. Then
// comes one for the same peer. Ties go to a rule that is meant for
// such a peer, then to the nearer port, then to the earlier rule.
func (e *Evaluator) Closest(d Decision, flow Query) (Miss, bool) {
	q := e.resolve(flow)
	var misses []Miss
	for _, list := range d.lists {
		for i := range list.Rules {
			rule := &list.Rules[i]
			if rule.Action == Deny {
				continue
			}
			miss := Miss{Owner: list.Owner, Rule: rule, Peer: !rule.matchesPeer(&q)}
			if !rule.meantFor(q.peer) {
				miss.foreign = 1
			}
			if rule.matchesPort(&q) {
				misses = append(misses, miss)
				continue
			}
			for _, port := range rule.Ports {
				miss.portGap = port.gap(flow)
				miss.Protocol, miss.Port = !port.coversProtocol(flow.Protocol, flow.Peer.Is6()), miss.portGap > 0
				misses = append(misses, miss)
			}
		}
	}
	if len(misses) == 0 {
		return Miss{}, false
	}
	return slices.MinFunc(misses, func(a, b Miss) int {
		return cmp.Or(cmp.Compare(a.distance(), b.distance()), cmp.Compare(a.foreign, b.foreign), cmp.Compare(a.portGap, b.portGap))
	}), true
}

// meantFor reports whether a rule looks written for a peer like this one. For a remote Pod, one of its
// selectors must match the Pod's labels. For any other peer, it must admit something besides remote Pods.
func (r *Rule) meantFor(peer Identity) bool {
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(p Peer) bool {
		if peer.Remote != nil {
			return p.Selector != nil && p.Selector.Pods.Matches(labels.Set(peer.Labels))
		}
		return p.Selector == nil || !p.Selector.NamesCluster()
	})
}

func (m Miss) distance() int {
	var d int
	if m.Peer {
		d += 2
	}
	switch {
	case m.Protocol && m.Port:
		d += 4
	case m.Protocol || m.Port:
		d += 3
	}
	return d
}

// gap is zero for a port within p, whatever the protocol, so that tcp/53 is near udp/53.
func (p Port) gap(flow Query) int {
	switch {
	case p.AllPorts() && p.coversProtocol(flow.Protocol, flow.Peer.Is6()):
		return 0
	case p.AllPorts() || p.Name != "" || !flow.Protocol.HasPorts():
		return math.MaxUint16
	}
	return max(int(p.From)-int(flow.Port), int(flow.Port)-int(p.To), 0)
}
