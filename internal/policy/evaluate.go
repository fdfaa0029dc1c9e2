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
	audits   [LayerCount]Audit
	auditing bool
}

// Evaluator prepares the layers of one direction of a Pod.
func (m *Model) Evaluator(pod *Pod, dir Direction) *Evaluator {
	e := m.Enforcing(pod, dir, m.Layers(pod, dir)...)
	e.Intended, e.NodeAudit = m.IntendedLayers(pod, dir), m.NodeAudit(pod)
	var shared Audit
	for _, layer := range e.Intended {
		if enforced := e.EnforcedLayer(layer.Kind); enforced == nil || enforced.Defers != layer.Defers || !slices.Equal(enforced.Owners, layer.Owners) {
			e.audits[layer.Kind], e.auditing = m.AuditOf(pod, layer.Kind, layer.Owners...), true
			if shared == nil && layer.Kind.Kubernetes() {
				shared = e.audits[layer.Kind]
			}
		}
	}
	// An audited Pass may hand a flow to a layer that is the same either way.
	for kind := LayerAdmin; kind < LayerCount; kind++ {
		if e.audits[kind] == nil {
			e.audits[kind] = shared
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
//
// It does not say whether the flow leads anywhere, which [Model.Path] does.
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
	if e.Direction == Egress && e.Vpc.IsOverlay() {
		if service := e.model.dialledService(e.Vpc, query); service != nil {
			return e.judgeVpcService(service, query, decisions)
		}
	}
	return e.judge(e.resolve(query), decisions)
}

// judgeVpcService judges a flow from an overlay Pod to a Service that it may use. Unless the backend
// is known, the one that fares worst decides a new flow, and the one that fares best an open flow.
func (e *Evaluator) judgeVpcService(service *Service, query Query, decisions []Decision) Verdict {
	backends := []netip.AddrPort{query.Backend}
	if !query.Translated() {
		backends = e.model.servicePath(service, query).Target.Backends
	}
	if len(backends) == 0 {
		// The programs end such a flow before they ask any layer.
		for i, layer := range e.Intended {
			decisions[i] = Decision{Layer: layer.Kind, Action: Pass, By: layer.Owners, Unasked: true, Service: service}
		}
		return Verdict{Decisions: decisions}
	}
	decisive, outcome := backends[0], e.judgeVpcBackend(service, query, backends[0], decisions).Outcome
	for _, backend := range backends[1:] {
		if o := e.judgeVpcBackend(service, query, backend, decisions).Outcome; o != outcome && (o < outcome) == query.Open {
			decisive, outcome = backend, o
		}
	}
	return e.judgeVpcBackend(service, query, decisive, decisions)
}

// judgeVpcBackend has every layer judge the backend of a Vpc's own Service. For a shared
// Service only Kubernetes's layers do, and the others judge its address, as in Vpc default.
func (e *Evaluator) judgeVpcBackend(service *Service, query Query, backend netip.AddrPort, decisions []Decision) Verdict {
	if service.Vpc() == DefaultVpc {
		query.Backend = backend
		return e.judge(resolved{Query: query, model: e.model, egress: true, shared: true}, decisions)
	}
	v := e.judge(e.resolve(Query{Peer: backend.Addr(), Protocol: query.Protocol, Port: backend.Port()}), decisions)
	for i := range decisions {
		decisions[i].Service, decisions[i].Backend = service, backend
	}
	return v
}

func (e *Evaluator) judge(q resolved, decisions []Decision) Verdict {
	v := Verdict{Decisions: decisions}
	e.decide(e.Enforced, q, decisions)
	for i := range e.Enforced {
		if !decisions[i].Allowed() {
			decisions[i].Audit = e.NodeAudit
		}
	}
	if e.auditing {
		e.addAudited(q, decisions)
	}
	for i := range decisions {
		v.Outcome = max(v.Outcome, decisions[i].Outcome())
	}
	return v
}

// addAudited turns the decisions of the enforced layers into those of the intended ones.
func (e *Evaluator) addAudited(q resolved, decisions []Decision) {
	var enforced [LayerCount]Decision
	for _, d := range decisions[:len(e.Enforced)] {
		enforced[d.Layer] = d
	}
	e.decide(e.Intended, q, decisions)
	for i := range decisions {
		trial := &decisions[i]
		trial.Audit = e.audits[trial.Layer]
		if d := enforced[trial.Layer]; e.EnforcedLayer(trial.Layer) != nil && (trial.Audit == nil || trial.Allowed() || !d.Allowed()) {
			*trial = d
		}
	}
}

// Evaluate prepares an [Evaluator] and asks it about one flow.
func (m *Model) Evaluate(pod *Pod, dir Direction, q Query) Verdict {
	return m.Evaluator(pod, dir).Evaluate(q)
}

// decide writes each layer's decision to its place in out.
func (e *Evaluator) decide(layers []Layer, q resolved, out []Decision) {
	for i := range layers {
		if layers[i].Kind.Kubernetes() {
			e.decideKubernetes(layers[i:], q, out[i:len(layers)])
			return
		}
		out[i] = layers[i].decide(q)
	}
}

// decideKubernetes adds to the rules of Kubernetes's layers what they know besides:
// the Pod's own node, and the Services of Vpc default.
func (e *Evaluator) decideKubernetes(layers []Layer, q resolved, out []Decision) {
	switch {
	case e.Direction == Ingress && e.model.FromOwnNode(e.Pod, q.Query):
		for i, layer := range layers {
			out[i] = Decision{Layer: layer.Kind, Action: Allow, By: layer.Deniers(), Note: NoteOwnNode}
		}
	case e.Direction == Ingress, e.Vpc.Name != DefaultVpc && !q.shared:
		e.ask(layers, q, out)
	case q.Translated():
		e.askBackend(layers, q.Protocol, e.model.serviceOf(q.Query), q.Backend, out)
	default:
		if target, isService := e.model.Target(q.Query); isService {
			e.askService(layers, q, target, out)
		} else {
			e.ask(layers, q, out)
		}
	}
}

// ask takes a flow through Kubernetes's layers, and reports whether they allow it.
// It goes on past a Deny of the Admin tier, to tell what that overrides.
func (e *Evaluator) ask(layers []Layer, q resolved, out []Decision) bool {
	if !q.identified && q.inDefault && (layers[0].Kind.IsTier() || len(layers) > 1) {
		q.awaited = e.model.AwaitsPod(q.Peer)
	}
	allowed, ended := true, false
	for i := range layers {
		layer, d := &layers[i], &out[i]
		if ended {
			*d = Decision{Layer: layer.Kind, Action: Pass, By: layer.Owners, Unasked: true}
			continue
		}
		*d = layer.decide(q)
		if q.awaited && d.Action == Allow && layer.Kind == LayerAdmin && layer.PassesPods() {
			d.Action = Pass
		}
		allowed = allowed && d.Allowed()
		ended = d.Action == Allow || d.Action == Deny && layer.Kind != LayerAdmin
	}
	return allowed
}

func (e *Evaluator) askBackend(layers []Layer, protocol Protocol, service *Service, backend netip.AddrPort, out []Decision) bool {
	allowed := e.ask(layers, e.resolveIn(e.model.Vpcs[DefaultVpc], Query{Peer: backend.Addr(), Protocol: protocol, Port: backend.Port()}), out)
	for i := range out {
		out[i].Service, out[i].Backend = service, backend
	}
	return allowed
}

// askService judges a flow to a Service whose backend is not known.
func (e *Evaluator) askService(layers []Layer, q resolved, target Target, out []Decision) {
	// A server on the node, such as a DNS cache, may hold the address. A rule for the address then does.
	if q.Untranslated() && e.model.OnNodeOf(e.Pod, q.Peer) && e.ask(layers, q, out) {
		return
	}
	if len(target.Backends) == 0 {
		// Only a rule for every address of the family matches whatever backend may come.
		e.ask(layers, resolved{Query: Query{Protocol: q.Protocol, Port: q.Port}, model: e.model, anyIPv6: q.Peer.Is6()}, out)
		for i := range out {
			if d := &out[i]; d.Layer == LayerNetworkPolicy && !d.Allowed() {
				*d = Decision{Layer: d.Layer, Action: Deny, By: d.By, Note: NoteNoBackends}
			}
			out[i].Service = target.Service
		}
		return
	}
	// One denied backend decides a new flow, and one allowed backend an open flow.
	// Without such a backend they all agree, and the first is reported.
	for _, backend := range target.Backends {
		if e.askBackend(layers, q.Protocol, target.Service, backend, out) == q.Open {
			return
		}
	}
	e.askBackend(layers, q.Protocol, target.Service, target.Backends[0], out)
}

// resolved is a query, with what the model knows of the flow's ends.
type resolved struct {
	Query

	model *Model
	// peer is valid only if identified is set. Other peers match by address alone.
	peer       Identity
	identified bool
	// awaited is set for a peer that can only be a Pod, and is not known yet.
	awaited bool
	// contenders are the Externals that claim the peer's address in a conflict. Only a Deny looks at them.
	contenders []*External
	// anyIPv6 has a query without a Peer stand for every IPv6 address, and not every IPv4 one.
	anyIPv6 bool
	// ports are the destination's named ports.
	ports []NamedPort
	// egress is set if the destination is the peer.
	egress bool
	// inDefault is set if Peer is an address of Vpc default, and shared if it is a shared Service's, seen from an overlay.
	inDefault, shared bool
}

func (e *Evaluator) resolve(query Query) resolved { return e.resolveIn(e.Vpc, query) }

// resolveIn looks for the peer in a Vpc.
func (e *Evaluator) resolveIn(vpc *Vpc, query Query) resolved {
	q := resolved{Query: query, model: e.model, ports: e.Pod.Ports, inDefault: vpc != nil && vpc.Name == DefaultVpc}
	// A Pod of an overlay may have the address from which the node probes, and is not the node for that.
	if q.inDefault || q.Sender != SenderOwnNode || slices.Contains(e.Pod.Addresses, q.Peer) {
		q.peer, q.identified = e.model.PeerAt(vpc, q.Peer)
	}
	if q.inDefault && !q.identified {
		q.contenders = e.model.Contenders(q.Peer)
	}
	if e.Direction == Egress {
		q.ports, q.egress = q.peer.Ports, true
	}
	return q
}

func (l *Layer) decide(q resolved) Decision {
	for _, list := range l.Lists {
		for i := range list.Rules {
			if rule := &list.Rules[i]; rule.matchesPort(&q) && rule.matchesPeer(&q) {
				return Decision{Layer: l.Kind, Action: rule.Action, By: []Ref{list.Owner}, Rule: rule, PeerAwaited: q.awaited && rule.Action == Deny && rule.SelectsLocalPods()}
			}
		}
	}
	if l.Open {
		return Decision{Layer: l.Kind, Action: Allow, By: l.Owners}
	}
	if l.Defers {
		return Decision{Layer: l.Kind, Action: Pass, By: l.Owners}
	}
	return Decision{Layer: l.Kind, Action: Deny, By: l.Deniers(), Fault: l.Fault, lists: l.Lists}
}

func (r *Rule) matchesPeer(q *resolved) bool {
	holds := func(p netip.Prefix) bool { return p.Contains(q.Peer) }
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(p Peer) bool {
		switch {
		case p.Group != "":
			return q.identified && slices.Contains(q.peer.Groups, p.Group)
		case p.Selector != nil && q.contenders != nil:
			return r.Action == Deny && slices.ContainsFunc(q.contenders, func(x *External) bool { return q.model.Selects(p.Selector, x.Identity()) })
		case p.Selector != nil:
			return q.identified && q.model.Selects(p.Selector, q.peer) || q.awaited && r.Action == Deny && !p.Selector.NamesCluster()
		case p.Nodes != nil:
			return q.model.SelectsNode(p.Nodes, q.Peer)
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
		case p.Name != "" && q.awaited && q.egress:
			return r.Action == Deny && q.Port != 0
		case p.Name != "":
			port := NamedPort{p.Name, q.Protocol, q.Port}
			declares := func(x *External) bool { return slices.Contains(x.Ports, port) }
			return p.takes(q.Protocol) && (slices.Contains(q.ports, port) || q.egress && r.Action == Deny && slices.ContainsFunc(q.contenders, declares))
		case !p.coversProtocol(q.Protocol, q.Peer.Is6() || q.anyIPv6):
			return false
		}
		return p.AllPorts() || p.From <= q.Port && q.Port <= p.To
	})
}

// coversProtocol reports whether p is for a flow's protocol. Over IPv6, icmp stands for ICMPv6 too.
func (p Port) coversProtocol(protocol Protocol, overIPv6 bool) bool {
	return p.Protocol == protocol || p.Protocol == ICMP && protocol == ICMPv6 && overIPv6
}
