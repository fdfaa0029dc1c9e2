package blame

import (
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// scene is an event's Pods among the objects of some time.
type scene struct {
	event *nodev1.Event
	model *policy.Model
	// ends holds the event's Pods by the text of their Refs.
	ends map[string]policy.PodName
	// auditing holds what may have the whole node audit, its Node and its mode, and whether it does.
	auditing map[string]bool
}

// layers has a bit for each policy.LayerKind.
type layers uint8

// rewind returns the scene between the earlier edits and the later ones. It reports false if one of the ends is unknown.
func rewind(e *nodev1.Event, known Evidence, earlier, later []*nodev1.Edit) (*scene, bool) {
	s := &scene{event: e, model: policy.NewModel(known.Now.Objects()...), ends: map[string]policy.PodName{}, auditing: map[string]bool{}}
	f := flow.Of(e)
	for _, end := range []flow.End{f.From, f.To} {
		if !s.place(end, known) {
			return nil, false
		}
	}
	if node := s.model.Nodes[s.model.Pods[flow.JudgedBy(e)].Node]; node != nil {
		s.model.Put(&policy.Node{
			Name: node.Name, Addresses: node.Addresses, NATLimits: node.NATLimits, AuditPodLabels: node.AuditPodLabels,
			Labels: node.Labels, StatusAddresses: node.StatusAddresses, PodCIDRs: node.PodCIDRs,
		})
	}
	for _, edit := range slices.Backward(later) {
		name := edit.GetChange().GetObject()
		if ns, ok := wire.Decode(edit.GetBefore()).(*policy.Namespace); ok {
			s.model.Put(ns) // also one that has been deleted
		} else if hasObjects(edit) {
			s.set(name, edit.GetBefore())
		}
	}
	// An owner that the event does not name came later. Claims that are in conflict stay: the conflict may have caused the drop.
	for _, end := range []flow.End{f.From, f.To} {
		if x := s.model.ExternalAt(end.Addr); x != nil && x.String() != end.Name {
			s.model.Delete(x.Ref())
		}
	}
	// History may hold a Pod as it was before its last change of labels.
	for _, edit := range earlier {
		if edit.GetAfter().GetPod() != nil {
			s.set(edit.GetChange().GetObject(), edit.GetAfter())
		}
	}
	if ref, named := peerOf(e).External(); named && s.model.Get(ref) == nil {
		versions := slices.DeleteFunc(wire.DecodeAll(known.Objects), func(o policy.Object) bool { return o.Ref() != ref })
		if len(versions) == 0 {
			return nil, false
		}
		s.model.Put(versions[0])
	}
	// A node that drops does not audit, and for an audit verdict it makes no difference.
	clear(s.auditing)
	return s, true
}

// place gives an end's address to the Pod or External that had it then, or to none.
func (s *scene) place(end flow.End, known Evidence) bool {
	for _, pod := range slices.Clone(s.model.PodsAt(end.Addr)) {
		if pod.Name != end.Pod && s.ends[pod.Ref().String()] == "" {
			s.model.Delete(pod.Ref())
		}
	}
	_, named := end.External()
	for _, x := range slices.Clone(s.model.ExternalsAt(end.Addr)) {
		if named && x.String() != end.Name {
			s.model.Delete(x.Ref())
		}
	}
	if end.Pod == "" {
		return true
	}
	versions := known.versions(end.Pod)
	if len(versions) == 0 {
		return false
	}
	// A later Pod may have the name. Behind a Service, the end's address is no Pod's.
	pod := *versions[max(slices.IndexFunc(versions, func(p *policy.Pod) bool { return slices.Contains(p.Addresses, end.Addr) }), 0)]
	pod.Unfit = nil
	s.model.Delete(pod.Ref())
	s.model.Put(&pod)
	s.ends[pod.Ref().String()] = pod.Name
	return true
}

// set puts a version of the named object into the scene, or with nil takes it out. The start of
// a Pod or of a Namespace is no cause of a verdict, so those only ever change their labels.
func (s *scene) set(name string, version *nodev1.Object) {
	switch o := wire.Decode(version).(type) {
	case *policy.Pod:
		if pod := s.model.Pods[s.ends[name]]; pod != nil && pod.UID == o.UID {
			relabelled := *pod
			relabelled.Labels, relabelled.Groups = o.Labels, o.Groups
			s.model.Put(&relabelled)
		}
	case *policy.Node:
		s.auditing[name] = o.Audit
	case nil:
		if ref := refOf(name); version != nil {
			s.auditing[name] = version.GetAudit()
		} else if ref.Kind != policy.KindPod && ref.Kind != policy.KindNamespace && ref.Kind != policy.KindNode {
			s.model.Delete(ref)
		}
	default:
		s.model.Put(o)
	}
}

// refOf undoes [policy.Ref.String].
func refOf(name string) policy.Ref {
	kind, rest, _ := strings.Cut(name, "/")
	if i := strings.LastIndexByte(rest, '/'); i >= 0 {
		return policy.Ref{Kind: policy.Kind(kind), Namespace: rest[:i], Name: rest[i+1:]}
	}
	return policy.Ref{Kind: policy.Kind(kind), Name: rest}
}

// cannotUndo reports whether an edit may bear on the event and lacks its objects, as an older agent's do.
func (s *scene) cannotUndo(edit *nodev1.Edit) bool {
	if hasObjects(edit) {
		return false
	}
	change := edit.GetChange()
	switch refOf(change.GetObject()).Kind {
	case policy.KindPod:
		return s.ends[change.GetObject()] != "" && (strings.Contains(change.GetDetail(), "label ") || strings.Contains(change.GetDetail(), "groups: "))
	case policy.KindNamespace:
		return change.GetOperation() == nodev1.Operation_OPERATION_CHANGED
	case policy.KindNode:
		return strings.Contains(change.GetDetail(), "audit: ")
	case policy.KindExternalWorkload, policy.KindRemotePod:
		return change.GetObject() == externalOf(s.event)
	case policy.KindService, policy.KindEndpointSlice:
		return false
	default:
		return change != nil
	}
}

// denials returns the decisions that are as harsh as the event's verdict.
func (s *scene) denials() []policy.Decision {
	least := policy.Audited
	if s.event.GetVerdict() == nodev1.Verdict_VERDICT_DROP {
		least = policy.Dropped
		for _, audits := range s.auditing {
			if audits {
				return nil
			}
		}
	}
	answer, _ := why.Rejudge(s.model, s.event)
	return slices.DeleteFunc(answer.Decisions, func(d policy.Decision) bool { return d.Outcome() < least })
}

// closed returns the layers that deny the flow.
func (s *scene) closed() (closed layers) {
	for _, d := range s.denials() {
		closed |= 1 << d.Layer
	}
	return closed
}

// denial returns the decision that the event reports, or nil if the scene does not make it.
func (s *scene) denial() *policy.Decision {
	for _, d := range s.denials() {
		var rule string
		if d.Rule != nil {
			rule = d.Rule.Text
		}
		if policy.JoinRefs(d.By) == s.event.GetPolicy() && rule == s.event.GetRuleText() && (d.Fault == "" || !event.DefaultDeny(s.event)) {
			return &d
		}
	}
	return nil
}
