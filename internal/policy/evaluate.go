package policy

import (
	"net/netip"
	"slices"
)

// Evaluator judges flows in one direction of one Pod. It holds the Pod's layers,
// which are costly to collect, so keep it for as long as the model is unchanged.
type Evaluator struct {
	Pod       *Pod
	Direction Direction
	// Vpc is nil if the Pod's Subnet or Vpc is missing.
	Vpc *Vpc
	// Enforced leaves out the audited objects. Intended has them, and has every
	// kind of layer that Enforced has.
	Enforced, Intended []Layer
	NodeAudit          Audit

	model *Model
	// audits says why an intended layer differs from the enforced one, if it does.
	audits [LayerCount]Audit
}

// Evaluator prepares the layers of one direction of a Pod.
func (m *Model) Evaluator(pod *Pod, dir Direction) *Evaluator {
	e := m.Enforcing(pod, dir, m.Layers(pod, dir)...)
	e.Intended, e.NodeAudit = m.IntendedLayers(pod, dir), m.NodeAudit(pod)
	for _, layer := range e.Intended {
		if enforced := e.EnforcedLayer(layer.Kind); enforced == nil || !slices.Equal(enforced.Owners, layer.Owners) {
			e.audits[layer.Kind] = m.AuditOf(pod, layer.Kind, layer.Owners...)
		}
	}
	return e
}

// Enforcing returns an Evaluator that enforces just the given layers, and audits nothing.
func (m *Model) Enforcing(pod *Pod, dir Direction, layers ...Layer) *Evaluator {
	return &Evaluator{Pod: pod, Direction: dir, Vpc: m.VpcOf(pod), Enforced: layers, Intended: layers, model: m}
}

// EnforcedLayer returns the enforced layer of a kind, or nil.
func (e *Evaluator) EnforcedLayer(kind LayerKind) *Layer {
	for i := range e.Enforced {
		if e.Enforced[i].Kind == kind {
			return &e.Enforced[i]
		}
	}
	return nil
}

// Evaluate judges a flow by a linear scan of every layer. The programs are tested
// against it, and every command and view asks it.
//
// Audited objects decide a layer that has no enforced object, or whose enforced
// objects allow what they deny.
func (e *Evaluator) Evaluate(query Query) Verdict {
	// This much is inlined, so the decisions stay on the stack of a caller that
	// does not keep them. A matrix asks millions of times.
	var decisions [LayerCount]Decision
	return e.evaluate(query, decisions[:len(e.Intended)])
}

func (e *Evaluator) evaluate(query Query, decisions []Decision) Verdict {
	if len(decisions) == 0 {
		return Verdict{}
	}
	q, v := e.resolve(query), Verdict{Decisions: decisions}
	for i := range e.Intended {
		d, intended := &v.Decisions[i], &e.Intended[i]
		enforced := e.EnforcedLayer(intended.Kind)
		if enforced != nil {
			if *d = e.decide(enforced, q); !d.Allowed() {
				d.Audit = e.NodeAudit
			}
		}
		if audit := e.audits[intended.Kind]; enforced == nil || audit != nil && d.Allowed() {
			if trial := e.decide(intended, q); enforced == nil || !trial.Allowed() {
				trial.Audit = audit
				*d = trial
			}
		}
		v.Outcome = max(v.Outcome, d.Outcome())
	}
	return v
}

// Evaluate prepares an [Evaluator] and asks it about one flow.
func (m *Model) Evaluate(pod *Pod, dir Direction, q Query) Verdict {
	return m.Evaluator(pod, dir).Evaluate(q)
}

// decide adds to a layer's rules what NetworkPolicy knows in Vpc default: the
// Pod's own node, and Services.
func (e *Evaluator) decide(layer *Layer, q resolved) Decision {
	if layer.Kind != LayerNetworkPolicy || e.Vpc.Name != DefaultVpc {
		return layer.decide(q)
	}
	if e.Direction == Ingress {
		if e.model.FromOwnNode(e.Pod, q.Query) {
			return Decision{Layer: layer.Kind, Action: Allow, By: layer.Owners, Note: NoteOwnNode}
		}
		return layer.decide(q)
	}
	if q.Translated() {
		return e.decideBackend(layer, q.Protocol, e.model.serviceOf(q.Query), q.Backend)
	}
	target, isService := e.model.Target(q.Query)
	if !isService {
		return layer.decide(q)
	}
	// A server on the node, such as a DNS cache, may hold the address. A rule for the address then does.
	if q.Untranslated() && e.model.OnNodeOf(e.Pod, q.Peer) {
		if d := layer.decide(q); d.Allowed() {
			return d
		}
	}

	if len(target.Backends) == 0 {
		// A rule for every address of the family allows whatever backend may come.
		d := layer.decide(resolved{Query: Query{Protocol: q.Protocol, Port: q.Port}, model: e.model, anyIPv6: q.Peer.Is6()})
		if d.Service = target.Service; d.Allowed() {
			return d
		}
	}

	// One denied backend decides a new flow, and one allowed backend an open flow.
	// Without such a backend they all agree, and the first is reported.
	decision := Decision{Layer: layer.Kind, Action: Deny, By: layer.Owners, Note: NoteNoBackends, Service: target.Service}
	for i, backend := range target.Backends {
		d := e.decideBackend(layer, q.Protocol, target.Service, backend)
		if d.Allowed() == q.Open {
			return d
		}
		if i == 0 {
			decision = d
		}
	}
	return decision
}

func (e *Evaluator) decideBackend(layer *Layer, protocol Protocol, service *Service, backend netip.AddrPort) Decision {
	d := layer.decide(e.resolve(Query{Peer: backend.Addr(), Protocol: protocol, Port: backend.Port()}))
	d.Service, d.Backend = service, backend
	return d
}

// resolved is a query, with what the model knows of the flow's ends.
type resolved struct {
	Query

	model *Model
	// peer is valid only if identified is set. Other peers match by address alone.
	peer       Identity
	identified bool
	// anyIPv6 has a query without a Peer stand for every IPv6 address, and not every IPv4 one.
	anyIPv6 bool
	// ports are the destination's named ports.
	ports []NamedPort
}

func (e *Evaluator) resolve(query Query) resolved {
	q := resolved{Query: query, model: e.model, ports: e.Pod.Ports}
	if pod := e.model.PodAt(e.Vpc, q.Peer); pod != nil {
		q.peer, q.identified = pod.Identity(), true
	}
	if e.Direction == Egress {
		q.ports = q.peer.Ports
	}
	return q
}

func (l *Layer) decide(q resolved) Decision {
	for _, list := range l.Lists {
		for i := range list.Rules {
			if rule := &list.Rules[i]; rule.matchesPort(&q) && rule.matchesPeer(&q) {
				return Decision{Layer: l.Kind, Action: rule.Action, By: []Ref{list.Owner}, Rule: rule}
			}
		}
	}
	if l.Open {
		return Decision{Layer: l.Kind, Action: Allow, By: l.Owners}
	}
	return Decision{Layer: l.Kind, Action: Deny, By: l.Owners, Fault: l.Fault, lists: l.Lists}
}

func (r *Rule) matchesPeer(q *resolved) bool {
	holds := func(p netip.Prefix) bool { return p.Contains(q.Peer) }
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(p Peer) bool {
		switch {
		case p.Group != "":
			return q.identified && slices.Contains(q.peer.Groups, p.Group)
		case p.Selector != nil:
			return q.identified && q.model.Selects(p.Selector, q.peer)
		}
		if !q.Peer.IsValid() {
			return p.CIDR.Bits() == 0 && p.CIDR.Addr().Is6() == q.anyIPv6 && len(p.Except) == 0
		}
		return holds(p.CIDR) && !slices.ContainsFunc(p.Except, holds)
	})
}

func (r *Rule) matchesPort(q *resolved) bool {
	return len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(p Port) bool {
		switch {
		case !p.coversProtocol(q.Query):
			return false
		case p.Name != "":
			return slices.Contains(q.ports, NamedPort{p.Name, q.Protocol, q.Port})
		}
		return p.AllPorts() || p.From <= q.Port && q.Port <= p.To
	})
}

// coversProtocol reports whether p is for a flow's protocol. Over IPv6, icmp stands for ICMPv6 too.
func (p Port) coversProtocol(flow Query) bool {
	return p.Protocol == flow.Protocol || p.Protocol == ICMP && flow.Protocol == ICMPv6 && flow.Peer.Is6()
}
