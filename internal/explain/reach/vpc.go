package reach

import (
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// inOverlay reports whether a Pod, which may be nil, is in a Vpc other than default.
func inOverlay(m *policy.Model, pod *policy.Pod) bool { return pod != nil && m.VpcOf(pod).IsOverlay() }

// followPath explains a flow from a Pod of an overlay Vpc to anything but a Pod.
func (e *Explanation) followPath(m *policy.Model) {
	f := e.Port.flow(e.From, e.To)
	e.Path = m.Path(e.From.Pod, f.Query(policy.Egress))
	if e.Path.Target.Service == nil {
		e.Steps = layerSteps(m, f, policy.Egress, false)
	}
	switch path := e.Path; path.Leads {
	case policy.ToOwnService, policy.ToSharedService:
		e.balance(m)
	case policy.ToOutside:
		e.between(policy.KindRouteTable, Allow, path.Table, "routes %s to NATGateway %s", path.Route.Dst, path.Gateway.Name)
		e.between(policy.KindNATGateway, Allow, path.Gateway, "sends it out from %s", e.lease())
	default:
		e.Steps = append(e.Steps, deadEnd(m, e.From.Pod, path))
	}
}

// deadEnd returns the step at which a Pod's path ends.
func deadEnd(m *policy.Model, pod *policy.Pod, path policy.Path) Step {
	by := m.VpcOf(pod).Ref()
	switch {
	case path.Target.Service != nil && path.DeadEnd != policy.EndNotConsumed:
		by = path.Target.Service.Ref()
	case path.Table != nil && (path.DeadEnd == policy.EndNoRoute || path.DeadEnd == policy.EndNoGateway):
		by = path.Table.Ref()
	}
	step := Step{Kind: by.Kind, Verdict: Deny, Reason: path.Why, DeadEnd: path.DeadEnd}
	step.By = []policy.Ref{by}
	return step
}

// remedy says what would make a path go on. It is empty if nothing does, or if the path's own words say it.
func remedy(path policy.Path) string {
	switch service := path.Target.Service; path.DeadEnd {
	case policy.EndNotConsumed:
		return "Set spec.service.consume: true on the Vpc."
	case policy.EndNotShared:
		if service.Vpc() != policy.DefaultVpc {
			return "Only a Service of Vpc default can be shared."
		}
		if service.Shared() {
			return "Add the Vpc to the Service's annotation juneau.loutres.me/shared-service-allowed-consumer-vpcs."
		}
		return `Annotate the Service with juneau.loutres.me/shared-service: "true". The Vpc needs spec.service.consume too.`
	case policy.EndNoBackend:
		return "The connection is refused at once. Check the Service's selector, and whether its Pods are ready."
	case policy.EndNoRoute, policy.EndNoGateway:
		return "A way out takes a NATGateway of the Vpc, and a route to it in the Subnet's RouteTable."
	default:
		return ""
	}
}

// balance takes a flow to each backend of a Service that the source's own hook balances.
func (e *Explanation) balance(m *policy.Model) {
	target, shared := e.Path.Target, e.Path.Leads == policy.ToSharedService
	e.To.Service = target.Service
	caller := e.From
	if shared {
		m = withLeases(m, e.From.Pod)
		caller.Addr = m.Pods[caller.Pod.Name].Leased()
	}
	var arrivals []Step
	allowed, vpc := 0, m.Vpcs[target.Service.Vpc()]
	for _, addr := range target.Backends {
		b := Backend{End: endAt(m, vpc, addr.Addr()), Port: Port{e.Port.Protocol, addr.Port()}, Sent: true}
		sent := e.Port.flow(e.From, e.To)
		sent.Backend = addr
		steps := layerSteps(m, sent, policy.Egress, false)
		if i := slices.IndexFunc(steps, Step.denies); i >= 0 {
			b.Sent, b.DeniedBy = false, steps[i].Layer
		}
		// The source's steps are those for the backend that fares worst.
		if e.Steps == nil || outcomeOf(steps) > outcomeOf(e.Steps) {
			e.Steps = steps
		}

		steps = layerSteps(m, b.Port.flow(caller, b.End), policy.Ingress, false)
		for i := range steps {
			if steps[i].Note == policy.NoteOwnNode {
				steps[i].Reason = "a Pod that a Service leads to itself is always admitted"
			}
		}
		if b.Pod == nil && !shared {
			steps = []Step{deadEnd(m, e.From.Pod, m.Path(e.From.Pod, b.Port.query(b.Addr)))}
		}
		if b.Admitted = !slices.ContainsFunc(steps, Step.denies); b.Allowed() {
			allowed++
		}
		e.Backends, arrivals = append(e.Backends, b), append(arrivals, steps...)
		e.turnsOnLease = e.turnsOnLease || shared && b.Pod != nil && isStandIn(caller.Addr) && namesAddresses(m.IntendedLayers(b.Pod, policy.Ingress), b.Port)
	}
	if e.Partly = e.BackendsDiffer(); e.Partly {
		e.between(policy.KindService, Warn, target.Service, "has backends that differ: policy allows %d of %d", allowed, len(e.Backends))
	} else {
		e.between(policy.KindService, Allow, target.Service, "has %s in Vpc %s", text.Count(len(e.Backends), "ready backend"), vpc.Name)
	}
	if shared {
		e.between(policy.KindVpc, Allow, m.VpcOf(e.From.Pod), "calls a shared Service from %s", e.lease())
	}
	e.Steps = append(e.Steps, arrivals...)
}

// namesAddresses reports whether a rule for the port tells some IPv4 addresses from others.
func namesAddresses(layers []policy.Layer, port Port) bool {
	for rule := range policy.RulesIn(layers) {
		if len(dividing(rule, port, []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)})) > 0 {
			return true
		}
	}
	return false
}

// outcomeOf returns what some steps do to a flow.
func outcomeOf(steps []Step) (outcome policy.Outcome) {
	for _, s := range steps {
		if s.denies() {
			return policy.Dropped
		} else if s.Verdict == Audit {
			outcome = policy.Audited
		}
	}
	return outcome
}

// SentAs returns the address that the flow's source is translated to, or the zero address if it is not, or that is not known.
func (e Explanation) SentAs() netip.Addr {
	if e.Path.Leads != policy.ToSharedService && e.Path.Leads != policy.ToOutside || isStandIn(e.From.Pod.Leased()) {
		return netip.Addr{}
	}
	return e.From.Pod.Leased()
}

func (e Explanation) lease() string {
	if addr := e.SentAs(); addr.IsValid() {
		return "the Pod's leased address, " + addr.String()
	}
	return "the Pod's leased address"
}

// Balancer names what picks a Service's backend for the flow.
func (e Explanation) Balancer() string {
	if e.Path.Target.Service != nil {
		return "the data plane"
	}
	return "kube-proxy"
}

// standInOctet begins the addresses of 240.0.0.0/8, which no network uses.
const standInOctet = 240

func isStandIn(addr netip.Addr) bool { return addr.Is4() && addr.As4()[0] == standInOctet }

// withLeases returns a model in which those of the Pods that can call a shared Service have a leased address. Files need
// not give one, and selectors find the caller only by it. The model is m itself if none is missing.
func withLeases(m *policy.Model, pods ...*policy.Pod) *policy.Model {
	filled, addr := m, netip.AddrFrom4([4]byte{standInOctet})
	for _, pod := range pods {
		if !inOverlay(m, pod) || !m.VpcOf(pod).Services || pod.Leased().IsValid() {
			continue
		}
		if filled == m {
			filled = m.Clone()
		}
		leased := *pod
		addr = addr.Next()
		leased.SetLeased(addr)
		filled.Put(&leased)
	}
	return filled
}

// probes reports whether a flow to a Pod of an overlay Vpc is a probe by its own node, the only one that comes in from outside.
func probes(m *policy.Model, pod *policy.Pod, from netip.Addr, port Port) bool {
	return m.OnNodeOf(pod, from) && pod.Probed(port.Protocol, port.Number)
}

// followProbe explains a flow from a node to a Pod of an overlay Vpc.
func (e *Explanation) followProbe(m *policy.Model) {
	pod, f := e.To.Pod, e.Port.flow(e.From, e.To)
	if f.Sender = policy.SenderOwnNode; probes(m, pod, e.From.Addr, e.Port) {
		e.between(policy.KindVpc, Allow, m.VpcOf(pod), "lets a node in on the probe ports of its own Pods")
		if rival := probeRival(m, pod, e.Port); rival != nil {
			e.between(policy.KindPod, Warn, rival, "has %s too, so the node may not send the probe here: see the Pod's conditions", e.To.Addr)
		}
	} else {
		e.between(policy.KindVpc, Deny, m.VpcOf(pod), "lets a node in only on the probe ports of its own Pods")
		f.Sender = policy.SenderByAddress
	}
	e.Steps = append(e.Steps, layerSteps(m, f, policy.Ingress, false)...)
}

// probeRival returns another Pod that a node would mean by the address and port of an overlay Pod, or nil.
func probeRival(m *policy.Model, pod *policy.Pod, port Port) *policy.Pod {
	for _, other := range m.PodsAt(pod.IPv4()) {
		if other != pod && (!inOverlay(m, other) || other.Node == pod.Node && other.Probed(port.Protocol, port.Number)) {
			return other
		}
	}
	return nil
}

// isLeased reports whether an end is a Pod under its leased address.
func isLeased(m *policy.Model, end flow.End) bool {
	pod := m.Pods[end.Pod]
	return pod != nil && end.Addr == pod.Leased() && !slices.Contains(pod.Addresses, end.Addr)
}
