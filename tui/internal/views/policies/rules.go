package policies

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// action is what a step does with the flows that reach and match it.
type action string

const (
	allow action = "allow"
	deny  action = "deny"
	// pass leaves a flow to the next layer.
	pass action = "pass"
	// fail denies everything, whatever the rules say.
	fail action = "fail"
)

// isolates marks the step of a policy that closes its direction.
const isolates policy.Note = "isolates"

// step is a rule, or what a layer does where no rule matches.
type step struct {
	// pod is empty among an object's own rules.
	pod       string
	direction policy.Direction
	layer     policy.LayerKind
	owners    []policy.Ref
	// rule is nil for a default; remark then says when it applies. Of a statement, it may name the resources.
	rule   *policy.Rule
	remark string
	// note is set on a step that lies outside the rules.
	note   policy.Note
	action action
	hits   uint64
	// audit says why the step is not enforced, if it is not.
	audit string
	// decides marks the step that judges the flow which the page was opened on.
	decides bool
}

// podSteps lists what one direction of a Pod goes through, in order.
func (s *state) podSteps(pod *policy.Pod, dir policy.Direction) (steps []step) {
	e := s.model.Evaluator(pod, dir)
	base := step{pod: string(pod.Name), direction: dir}
	if len(e.Intended) == 0 {
		return []step{base.otherwise(allow, "everything: nothing polices it")}
	}
	firstOfKubernetes := slices.IndexFunc(e.Intended, func(l policy.Layer) bool { return l.Kind.Kubernetes() })
	for i, layer := range e.Intended {
		// The enforced objects decide what no rule matches, unless they leave the direction open.
		rest := layer
		if enforced := e.EnforcedLayer(layer.Kind); enforced != nil && (!enforced.Open || layer.Open) && (!enforced.Defers || layer.Defers) {
			rest = *enforced
		}
		base.layer, base.owners, base.audit = layer.Kind, rest.Deniers(), s.model.AuditOf(pod, layer.Kind, rest.Owners...).String()
		if i == firstOfKubernetes && dir == policy.Ingress && (!e.Vpc.IsOverlay() || len(pod.ProbePorts) > 0) {
			own := base.otherwise(allow, "all from its own node")
			own.note = policy.NoteOwnNode
			steps = append(steps, own)
		}
		lists := layer.Lists
		if layer.Fault != "" {
			lists = rest.Lists
		}
		for _, list := range lists {
			listed := base
			listed.audit = s.model.AuditOf(pod, layer.Kind, list.Owner).String()
			steps = append(steps, s.listSteps(listed, list)...)
		}
		switch {
		case rest.Fault != "":
			steps = append(steps, base.otherwise(fail, rest.Fault))
		case rest.Open:
			steps = append(steps, base.otherwise(allow, "everything: "+dir.String()+" is omitted"))
		case rest.Defers && i == len(e.Intended)-1:
			steps = append(steps, base.otherwise(allow, "everything else: no later layer polices it"))
		case rest.Defers:
			steps = append(steps, base.otherwise(pass, "everything else, to the next layer"))
		case layer.Kind == policy.LayerNetworkPolicy:
			steps = append(steps, base.otherwise(deny, "everything else: the Pod is isolated"))
		default:
			steps = append(steps, base.otherwise(deny, "everything else"))
		}
	}
	return steps
}

// objectSteps lists an object's own rules. What follows them depends on the Pod.
func (s *state) objectSteps(ref policy.Ref) (steps []step) {
	if p, ok := s.model.Get(ref).(*policy.AccessPolicy); ok {
		return s.statementSteps(p)
	}
	directions, ok := policy.RulesOf(s.model.Get(ref))
	if !ok {
		return nil
	}
	for _, dir := range policy.Directions() {
		base, rules := step{direction: dir, owners: []policy.Ref{ref}}, directions[dir]
		base.audit = s.objectAudit(ref)
		if p, ok := s.model.Get(ref).(*policy.ClusterPolicy); ok {
			base.layer = p.Tier
		}
		switch {
		case rules.Fault != "":
			steps = append(steps, base.otherwise(fail, rules.Fault))
		case !rules.Stated:
			steps = append(steps, base.otherwise("", "omitted"))
		case len(rules.List) == 0:
			steps = append(steps, base.otherwise("", "an empty list, which allows nothing"))
		default:
			steps = append(steps, s.listSteps(base, policy.RuleList{Owner: ref, Rules: rules.List})...)
		}
		if p, ok := s.model.Get(ref).(*policy.NetworkPolicy); ok && rules.Stated && rules.Fault == "" {
			base.layer, base.note = policy.LayerNetworkPolicy, isolates
			selected := policy.PodSelector{Namespace: p.Namespace, Pods: p.Selector}
			steps = append(steps, base.otherwise(deny, "what no policy allows, for "+selected.String()))
		}
	}
	return steps
}

// statementSteps lists an AccessControlPolicy's statements, each with its resources, and what becomes of other flows.
func (s *state) statementSteps(p *policy.AccessPolicy) (steps []step) {
	base := step{direction: policy.Ingress, layer: policy.LayerNetworkPolicy, owners: []policy.Ref{p.Ref()}, audit: s.objectAudit(p.Ref())}
	for _, statement := range p.Statements {
		listed := base
		listed.remark = " to " + text.Join(statement.Resources, ", ", (*policy.PodSelector).String)
		steps = append(steps, s.listSteps(listed, policy.RuleList{Owner: p.Ref(), Rules: statement.Rules})...)
	}
	if !p.Isolates {
		return append(steps, base.otherwise(pass, "the rest: it closes nothing"))
	}
	base.note = isolates
	return append(steps, base.otherwise(deny, "what no policy allows, for its resources"))
}

// objectAudit says why an object is enforced for no Pod, if so.
func (s *state) objectAudit(ref policy.Ref) string {
	for _, by := range []policy.Ref{ref, {Kind: policy.KindNamespace, Name: ref.Namespace}} {
		if s.model.Audited(by) {
			return policy.Audit{by}.String()
		}
	}
	return ""
}

// audits says, once each, why steps are not enforced.
func audits(steps []step, width int) (lines []screen.Line) {
	var said []string
	for _, s := range steps {
		if s.audit != "" && !slices.Contains(said, s.audit) {
			said = append(said, s.audit)
			lines = append(lines, screen.Wrap(screen.Warn, "! Audited, not enforced: "+s.audit+".", width)...)
		}
	}
	return lines
}

func (s *state) listSteps(base step, list policy.RuleList) []step {
	steps, owner := make([]step, len(list.Rules)), list.Owner.String()
	base.owners = []policy.Ref{list.Owner}
	for i := range list.Rules {
		base.rule = &list.Rules[i]
		base.action = [...]action{policy.Allow: allow, policy.Deny: deny, policy.Pass: pass}[base.rule.Action]
		base.hits = s.hits[ruleKey{owner, base.direction == policy.Egress, base.rule.Number}]
		steps[i] = base
	}
	return steps
}

func (s step) otherwise(a action, remark string) step {
	s.action, s.remark = a, remark
	return s
}

// mark sets decides on the steps that made the decisions, up to the first that drops.
func mark(steps []step, decisions []policy.Decision) {
	if len(decisions) == 0 {
		steps[0].decides = true
	}
	for _, d := range decisions {
		if d.Unasked {
			continue
		}
		i := slices.IndexFunc(steps, func(s step) bool {
			if s.rule == nil || d.Rule == nil {
				return s.layer == d.Layer && s.rule == d.Rule && (s.note == policy.NoteOwnNode) == (d.Note == policy.NoteOwnNode)
			}
			return s.rule.Number == d.Rule.Number && slices.Equal(s.owners, d.By)
		})
		if i >= 0 {
			steps[i].decides = true
		}
		if d.Outcome() == policy.Dropped {
			return
		}
	}
}

func (s step) id() string {
	return fmt.Sprintln(s.pod, s.direction, s.layer, s.owners, s.number(), s.note)
}

func (s step) number() string {
	if s.rule == nil {
		return "–"
	}
	return strconv.Itoa(s.rule.Number)
}

func (s step) object() string { return policy.JoinRefs(s.owners) }

func (s step) briefObject() string {
	return text.Join(s.owners, ",", func(ref policy.Ref) string { return ref.Name })
}

// match reads like "tcp/5432 from group api-sg".
func (s step) match() string {
	if s.rule == nil {
		return s.remark
	}
	ports := cmp.Or(text.Join(s.rule.Ports, ", ", why.Port), "all")
	peers := cmp.Or(text.Join(s.rule.Peers, ", ", why.Peer), "anywhere")
	return s.tier() + ports + [...]string{policy.Ingress: " from ", policy.Egress: " to "}[s.direction] + peers + s.remark
}

// tier leads the rule of a cluster policy, as in "Admin: ".
func (s step) tier() string {
	if !s.layer.IsTier() {
		return ""
	}
	return s.layer.Tier() + ": "
}

func (s step) drawMatch() screen.Line {
	switch {
	case s.audit != "" && (s.action == allow || s.action == pass):
		return screen.Text(screen.Plain, s.match()).Add(screen.Warn, " (audited)")
	case s.action == fail:
		return screen.Text(screen.Drop, s.match())
	case s.rule == nil:
		return screen.Text(screen.Dim, s.match())
	}
	return screen.Text(screen.Plain, s.match())
}

func (s step) drawAction() screen.Line {
	switch s.action {
	case allow:
		return screen.Text(screen.Pass, "✓ allow")
	case pass:
		return screen.Text(screen.Plain, "↓ pass")
	case deny, fail:
		if s.audit != "" {
			return screen.Text(screen.Warn, "! audit")
		}
		return screen.Text(screen.Drop, "✗ "+string(s.action))
	}
	return nil
}

func (s step) drawHits() screen.Line {
	switch {
	case s.rule == nil:
		return nil
	case s.hits == 0:
		return screen.Text(screen.Dim, "0")
	}
	return screen.Text(screen.Strong, screen.Short(s.hits))
}
