package reach

import (
	"fmt"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Question asks whether From can open a flow to To. The Pods are the model's own.
type Question struct {
	From, To End
	Port     Port
	// GuardEnforced says that the source's node drops what is sent to a port that
	// a ClusterIP does not declare. By default it only reports that.
	GuardEnforced bool
}

// Explanation is the answer to a Question.
type Explanation struct {
	Question
	// Allowed means delivered: no step denies, though one may audit. For a Service, every backend must admit the flow.
	Allowed bool
	// Steps are in the order of the packet's way. They go on past a denial.
	Steps []Step
	// Backends are the ready ones, when the destination is a Service.
	Backends []Backend
}

// Backend is one place that a flow to a Service may be taken to.
type Backend struct {
	End
	Port Port
	// Sent is the verdict of the source's NetworkPolicies on this backend, and
	// Admitted that of the backend's own layers.
	Sent, Admitted bool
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

// Tolerated reports whether the flow is delivered only thanks to audit.
func (e Explanation) Tolerated() bool { return e.Allowed && len(e.Audits()) > 0 }

// BackendsDiffer reports whether policy allows some backends and not others.
func (e Explanation) BackendsDiffer() bool {
	return slices.ContainsFunc(e.Backends, func(b Backend) bool { return b.Allowed() != e.Backends[0].Allowed() })
}

// Explain asks every layer at both ends.
func Explain(m *policy.Model, q Question) Explanation {
	e := Explanation{Question: q}
	if q.From.Pod != nil && q.From.Pod == q.To.Pod {
		e.between(policy.KindVpc, Allow, nil, "a Pod reaches itself without crossing a hook")
		e.Allowed = true
		return e
	}
	if q.From.Pod != nil {
		e.Steps = layerSteps(m, q.From.Pod, policy.Egress, q.Port.flow(q.To.Addr))
	}
	connected := e.cross(m)
	target, isService := m.Target(q.Port.flow(q.To.Addr))
	switch {
	case q.To.Pod != nil:
		e.Steps = append(e.Steps, layerSteps(m, q.To.Pod, policy.Ingress, q.Port.flow(q.From.Addr))...)
	case connected && isService:
		e.To = End{Addr: q.To.Addr, Service: target.Service}
		e.follow(m, target)
	case connected && q.To.Service != nil:
		e.between(policy.KindService, Warn, q.To.Service, "%s, so the packet goes to %s itself", undeclared(q.To.Service, q.Port), q.To.Addr)
	}
	e.Allowed = len(e.Denials()) == 0
	return e
}

func (e *Explanation) between(layer policy.Kind, verdict Verdict, by policy.Object, format string, args ...any) {
	step := Step{Layer: layer, Verdict: verdict, Port: e.Port, Reason: fmt.Sprintf(format, args...)}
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
		e.between(policy.KindVpc, Allow, from, "holds both ends")
		return true
	case !e.To.owned():
		e.between(policy.KindVpc, Deny, from, "has no Pod at %s, and no route out", e.To)
	case !e.From.owned():
		e.between(policy.KindVpc, Deny, to, "has no Pod at %s, and no route in", e.From)
	default:
		e.between(policy.KindVpc, Deny, from, "is isolated from Vpc %s, which holds %s", to.Name, e.To)
	}
	return false
}

// follow takes a flow from a Service's address to each backend's ingress.
func (e *Explanation) follow(m *policy.Model, target policy.Target) {
	service := target.Service
	switch {
	case !target.Declared && e.From.Pod == nil:
		e.between(policy.KindService, Warn, service, "%s", undeclared(service, e.Port))
		return
	case !target.Declared && e.GuardEnforced && why.NodeAudit(m, e.From.Pod) != "":
		e.between(policy.KindService, Audit, service, "%s, and the ClusterIP guard would drop that (713)", undeclared(service, e.Port))
		e.Steps[len(e.Steps)-1].Audit = why.NodeAudit(m, e.From.Pod)
		return
	case !target.Declared && e.GuardEnforced:
		e.between(policy.KindService, Deny, service, "%s, and the ClusterIP guard drops that (713)", undeclared(service, e.Port))
		return
	case !target.Declared:
		e.between(policy.KindService, Warn, service, "%s: the ClusterIP guard reports that (713), and drops it only if enforced", undeclared(service, e.Port))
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
			b.Sent = layerSteps(m, e.From.Pod, policy.Egress, b.Port.flow(b.Addr))[policy.LayerNetworkPolicy].Verdict != Deny
		}
		if b.Pod != nil {
			steps := layerSteps(m, b.Pod, policy.Ingress, b.Port.flow(seenBy(m, b.Pod, e.From).Addr))
			b.Admitted = !slices.ContainsFunc(steps, func(s Step) bool { return s.Verdict == Deny })
			arrivals = append(arrivals, steps...)
		}
		if b.Allowed() {
			allowed++
		}
		e.Backends = append(e.Backends, b)
	}
	switch count := len(e.Backends); {
	case e.BackendsDiffer():
		e.between(policy.KindService, Warn, service, "has backends that differ: policy allows %d of %d", allowed, count)
	case count == 1:
		e.between(policy.KindService, Allow, service, "has 1 ready backend")
	default:
		e.between(policy.KindService, Allow, service, "has %d ready backends", count)
	}
	e.Steps = append(e.Steps, arrivals...)
}

// seenBy returns the source as a backend sees it. kube-proxy masquerades a flow
// that it hands back to its sender.
func seenBy(m *policy.Model, backend *policy.Pod, from End) End {
	if node := m.Nodes[backend.Node]; backend == from.Pod && node != nil && len(node.Addresses) > 0 {
		return End{Addr: node.Addresses[0], Node: node}
	}
	return from
}

func undeclared(service *policy.Service, port Port) string {
	if len(service.Ports) == 0 {
		return "declares no port"
	}
	declared := make([]string, len(service.Ports))
	for i, p := range service.Ports {
		declared[i] = Port{p.Protocol, p.Port}.String()
	}
	return fmt.Sprintf("declares %s and not %s", strings.Join(declared, ", "), port)
}
