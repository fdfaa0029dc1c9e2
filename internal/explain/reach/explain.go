package reach

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Explanation says whether From can open a flow to To, and why.
type Explanation struct {
	// OtherEngines names the programs that may enforce NetworkPolicy too. The caller sets it.
	OtherEngines []string

	From, To End
	Port     Port
	// Allowed means delivered: no step denies, though one may audit. For a Service, every backend must admit the flow.
	Allowed bool
	// Steps are in the order of the packet's way. They go on past a denial.
	Steps []Step
	// Backends are the ready ones, when the destination is a Service.
	Backends []Backend
	// Partly is set when the flow is not Allowed, yet is delivered if it gets an allowed backend.
	Partly bool
	// NATLimit says why the source's node denies a flow to the Service for one denied backend, if it does.
	NATLimit string
	// Path is set for a flow from a Pod of an overlay Vpc to anything but a Pod.
	Path policy.Path

	// turnsOnLease is set if a backend's rules go by address, and the source's leased one is not known.
	turnsOnLease bool
}

// Backend is one place that a flow to a Service may be taken to.
type Backend struct {
	End
	Port Port
	// Sent is the verdict of the source's NetworkPolicies and tiers on this backend, and
	// Admitted that of the backend's own layers.
	Sent, Admitted bool
	// DeniedBy is the source's layer that denies a flow which is not Sent.
	DeniedBy policy.LayerKind
}

// Allowed reports whether both ends would allow a flow to this backend.
func (b Backend) Allowed() bool { return b.Sent && b.Admitted }

// Denials returns the steps that deny. The first is the one that drops the packet.
func (e Explanation) Denials() []Step {
	return slices.DeleteFunc(slices.Clone(e.Steps), func(s Step) bool { return s.Verdict != Deny })
}

// Audits returns the steps that would deny, were it not for audit.
func (e Explanation) Audits() []Step {
	return slices.DeleteFunc(slices.Clone(e.Steps), func(s Step) bool { return s.Verdict != Audit })
}

// Advice says what can change a denial by a tier, or a dead end. That of the Admin tier comes first, since nothing else lifts it.
func (e Explanation) Advice() (advice string) {
	advice = remedy(e.Path)
	for _, s := range e.Denials() {
		if s.Advice() != "" && (advice == "" || s.Layer == policy.LayerAdmin) {
			advice = s.Advice()
		}
	}
	return advice
}

// Tolerated reports whether the flow is delivered only thanks to audit.
func (e Explanation) Tolerated() bool { return e.Allowed && len(e.Audits()) > 0 }

// BackendsDiffer reports whether policy allows some backends and not others.
func (e Explanation) BackendsDiffer() bool {
	return slices.ContainsFunc(e.Backends, func(b Backend) bool { return b.Allowed() != e.Backends[0].Allowed() })
}

// Family returns the family of the ends' addresses.
func (e Explanation) Family() policy.Family {
	return cmp.Or(policy.FamilyOf(cmp.Or(e.From.Addr, e.To.Addr)), policy.IPv4)
}

// ExplainPods is [Explain] for two Pods in a family, or given none, in the first that they share.
// If they share none, the only step denies the flow and says so.
func ExplainPods(m *policy.Model, from, to *policy.Pod, port Port, family policy.Family) Explanation {
	named := func(pod *policy.Pod) Named { return Named{Name{Ref: pod.Ref()}, []End{PodEnd(pod)}} }
	family, err := sharedFamily(m, named(from), named(to), port.families(family))
	if err != nil {
		e := Explanation{From: End{Pod: from}, To: End{Pod: to}, Port: port}
		e.between(policy.KindPod, Deny, nil, "%v", err)
		return e
	}
	return Explain(m, named(from).in(family).Ends[0], named(to).in(family).Ends[0], port, false)
}

// Explain asks every layer at both ends, which must be of one family and whose Pods must be the model's own. With
// guarded, the source's node drops what is sent to a port that a ClusterIP does
// not declare. By default it only reports that.
func Explain(m *policy.Model, from, to End, port Port, guarded bool) Explanation {
	e := Explanation{From: from, To: to}
	port = port.In(e.Family())
	e.Port = port
	switch {
	case from.Pod != nil && from.Pod == to.Pod:
		e.between(policy.KindVpc, Allow, nil, "a Pod reaches itself without crossing a hook")
		e.Allowed = true
		return e
	case to.Pod == nil && inOverlay(m, from.Pod):
		e.followPath(m)
	case from.Node != nil && inOverlay(m, to.Pod):
		e.followProbe(m)
	default:
		e.followCluster(m, guarded)
	}
	e.noteExternal()
	e.warnOfFullMaps(m)
	e.Allowed = len(e.Denials()) == 0
	return e
}

// followCluster explains a flow that the Pods' hooks do not translate.
func (e *Explanation) followCluster(m *policy.Model, guarded bool) {
	to, port, f := e.To, e.Port, e.Port.flow(e.From, e.To)
	e.Steps = layerSteps(m, f, policy.Egress, false)
	connected := e.cross(m)
	target, isService := m.Target(f.Query(policy.Egress))
	switch {
	case to.Pod != nil:
		e.Steps = append(e.Steps, layerSteps(m, f, policy.Ingress, false)...)
	case connected && isService:
		e.To = End{Addr: to.Addr, Service: target.Service}
		e.follow(m, target, guarded)
	case connected && to.Service != nil:
		e.between(policy.KindService, Warn, to.Service, "%s, so the packet goes to %s itself", undeclared(to.Service, port), to.Addr)
	}
}

func (e *Explanation) between(kind policy.Kind, verdict Verdict, by policy.Object, format string, args ...any) {
	step := Step{Kind: kind, Verdict: verdict, Port: e.Port, Reason: fmt.Sprintf(format, args...)}
	if by != nil {
		step.By = []policy.Ref{by.Ref()}
	}
	e.Steps = append(e.Steps, step)
}

// cross adds the step between the ends, and reports whether they share a Vpc.
func (e *Explanation) cross(m *policy.Model) bool {
	from, to := e.From.vpc(m), e.To.vpc(m)
	switch {
	case from == nil || to == nil:
		e.between(policy.KindVpc, Deny, nil, "a Pod whose Subnet or Vpc is missing has no network")
	case from == to:
		for _, pod := range []*policy.Pod{e.From.Pod, e.To.Pod} {
			if pod != nil && m.VpcOf(pod) == nil {
				e.between(policy.KindVpc, Audit, nil, "enforcing would cut off %s, whose Subnet or Vpc is missing", pod.Name)
				e.Steps[len(e.Steps)-1].Audit = m.NodeAudit(pod)
				return true
			}
		}
		e.between(policy.KindVpc, Allow, from, "holds both ends")
		return true
	case !e.From.owned():
		e.between(policy.KindVpc, Deny, to, "has no Pod at %s, and no route in", e.From)
	default:
		e.between(policy.KindVpc, Deny, from, "is isolated from Vpc %s, which holds %s", to.Name, e.To)
	}
	return false
}

// follow takes a flow from a Service's address to each backend's ingress.
func (e *Explanation) follow(m *policy.Model, target policy.Target, guarded bool) {
	service := target.Service
	switch {
	case service.Vpc() != policy.DefaultVpc:
		e.between(policy.KindService, Deny, service, "belongs to Vpc %s, and serves only its Pods", service.Vpc())
		return
	case !target.Declared && e.From.Pod == nil:
		e.between(policy.KindService, Warn, service, "%s", undeclared(service, e.Port))
		return
	case !target.Declared && guarded && m.NodeAudit(e.From.Pod) != nil:
		e.between(policy.KindService, Audit, service, "%s, and the ClusterIP guard would drop that (713)", undeclared(service, e.Port))
		e.Steps[len(e.Steps)-1].Audit = m.NodeAudit(e.From.Pod)
		return
	case !target.Declared && guarded:
		e.between(policy.KindService, Deny, service, "%s, and the ClusterIP guard drops that (713)", undeclared(service, e.Port))
		return
	case !target.Declared:
		e.between(policy.KindService, Warn, service, "%s: the ClusterIP guard reports that (713), and drops it only if enforced", undeclared(service, e.Port))
		return
	case e.From.Pod != nil && m.ServedOnNode(e.From.Pod, e.To.Addr):
		e.between(policy.KindService, Allow, service, "is served by node/%s itself, which holds %s", e.From.Pod.Node, e.To.Addr)
		return
	case len(target.Backends) == 0 && len(service.ClusterIPs) > 1:
		e.between(policy.KindService, Warn, service, "has no ready %s backend for %s, so nothing answers", e.Family(), e.Port)
		return
	case len(target.Backends) == 0:
		e.between(policy.KindService, Warn, service, "has no ready backend for %s, so nothing answers", e.Port)
		return
	}

	var arrivals []Step
	allowed := 0
	for _, addr := range target.Backends {
		b := Backend{End: endAt(m, m.Vpcs[policy.DefaultVpc], addr.Addr()), Port: Port{e.Port.Protocol, addr.Port()}, Sent: true, Admitted: true}
		if e.From.Pod != nil {
			steps := layerSteps(m, b.Port.flow(e.From, b.End), policy.Egress, false)
			if i := slices.IndexFunc(steps, func(s Step) bool { return s.Layer.Kubernetes() && s.denies() }); i >= 0 {
				b.Sent, b.DeniedBy = false, steps[i].Layer
			}
		}
		if b.Pod != nil {
			steps := layerSteps(m, arrival(m, e.From, b), policy.Ingress, false)
			b.Admitted = !slices.ContainsFunc(steps, Step.denies)
			arrivals = append(arrivals, steps...)
		}
		if b.Allowed() {
			allowed++
		}
		e.Backends = append(e.Backends, b)
	}
	// So far the steps are those on the way to every backend, but for those of Kubernetes's layers.
	blocked := slices.ContainsFunc(e.Steps, func(s Step) bool { return s.denies() && !s.Layer.Kubernetes() })
	if allowed > 0 && slices.ContainsFunc(e.Backends, func(b Backend) bool { return !b.Sent }) {
		e.NATLimit = m.NATLimit(e.From.Pod)
	}
	e.Partly = e.BackendsDiffer() && !blocked && e.NATLimit == ""
	if count := len(e.Backends); e.BackendsDiffer() {
		e.between(policy.KindService, Warn, service, "has backends that differ: policy allows %d of %d", allowed, count)
	} else {
		e.between(policy.KindService, Allow, service, "has %s", text.Count(count, "ready backend"))
	}
	e.Steps = append(e.Steps, arrivals...)
}

// arrival returns the flow as a backend sees it. kube-proxy masquerades a flow that it
// hands back to its sender, which then counts as its node's.
func arrival(m *policy.Model, from End, b Backend) flow.Flow {
	f := b.Port.flow(from, b.End)
	if b.Pod == from.Pod {
		f.Sender = policy.SenderOwnNode
		if addr := nodeAddress(m.Nodes[b.Pod.Node], f.Family()); addr.IsValid() {
			f.From = flow.End{Addr: addr}
		}
	}
	return f
}

func undeclared(service *policy.Service, port Port) string {
	if len(service.Ports) == 0 {
		return "declares no port"
	}
	declared := text.Join(service.Ports, ", ", func(p policy.NamedPort) string { return Port{p.Protocol, p.Port}.String() })
	return fmt.Sprintf("declares %s and not %s", declared, port)
}
