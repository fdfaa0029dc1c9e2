package convert

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// AccessControlPolicy converts an AccessControlPolicy. It may be enforced in spite of
// errors: a statement that has one admits nothing, and keeps the resources that can be read.
func AccessControlPolicy(in *v1alpha1.AccessControlPolicy) (*policy.AccessPolicy, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	out := &policy.AccessPolicy{Name: in.Name, Isolates: ptr.Deref(in.Spec.Isolate, true), Audit: policy.HasAuditLabel(in.Labels)}
	r.items(spec("statements"), len(in.Spec.Statements), v1alpha1.MaxStatementItems)
	for i, statement := range in.Spec.Statements {
		out.Statements = append(out.Statements, r.statement(i, statement))
	}
	return out, r
}

func (r *Report) statement(index int, in v1alpha1.Statement) (out policy.Statement) {
	at, before := spec("statements").Index(index), len(r.Errors)
	if in.Effect != v1alpha1.EffectAllow {
		r.errorf(at.Child("effect"), "must be allow, not %q: to deny, use a ClusterNetworkPolicy", in.Effect)
	}
	var text flowMap
	each := func(name string, items []string, read func(*field.Path, string)) {
		r.items(at.Child(name), len(items), v1alpha1.MaxStatementItems)
		for i, item := range items {
			read(at.Child(name).Index(i), strings.TrimSpace(item))
		}
		text.add(name, flowList(items, flowValue))
	}
	rule := policy.Rule{Number: index}
	each("subjects", in.Subjects, func(at *field.Path, subject string) {
		if addressLike.MatchString(subject) {
			rule.Peers = append(rule.Peers, policy.Peer{CIDR: r.cidr(at, subject)})
		} else {
			rule.Peers = append(rule.Peers, policy.Peer{Selector: r.writtenSelector(at, subject)})
		}
	})
	each("resources", in.Resources, func(at *field.Path, resource string) {
		if addressLike.MatchString(resource) {
			r.errorf(at, "%q is an address: a resource is a label selector of Pods, such as app=redis", resource)
		} else if selector := r.writtenSelector(at, resource); selector != nil {
			out.Resources = append(out.Resources, selector)
		}
	})
	each("actions", in.Actions, func(at *field.Path, action string) { rule.Ports = append(rule.Ports, r.action(at, action)) })
	if rule.Text = text.String(); len(r.Errors) == before {
		out.Rules = []policy.Rule{rule}
	}
	return out
}

// addressLike matches an address or a CIDR, even a mistyped one. Many of those are also valid keys of a label.
var addressLike = regexp.MustCompile(`^(\d+[./]\d|[[:xdigit:]]*:[[:xdigit:]]*:)`)

// writtenSelector reads a selector as kubectl writes it, and returns nil after an error. It asks for
// the name label of the namespace and not of the Pod, whose author could otherwise claim any.
func (r *Report) writtenSelector(at *field.Path, text string) *policy.PodSelector {
	requirements, err := labels.ParseToRequirements(text)
	switch {
	case text == "*", err == nil && len(requirements) == 0:
		r.errorf(at, "%q selects nothing: write a label selector such as appid=888, or %s for every Pod", text, policy.NamespaceNameLabel)
		return nil
	case err != nil:
		r.errorf(at, "%q is not a label selector such as appid=888: %v", text, err)
		return nil
	case slices.ContainsFunc(requirements, func(q labels.Requirement) bool {
		return q.Operator() == selection.GreaterThan || q.Operator() == selection.LessThan
	}):
		r.errorf(at, "%q compares numbers: use =, !=, in, notin or a key alone", text)
		return nil
	case slices.ContainsFunc(requirements, func(q labels.Requirement) bool { return addressLike.MatchString(q.Key()) }):
		r.errorf(at, "%q has an address for a label: a CIDR is a subject of its own, and cannot be negated", text)
		return nil
	}
	out := &policy.PodSelector{Namespaces: labels.NewSelector(), Pods: labels.NewSelector()}
	for _, q := range requirements {
		if q.Key() == policy.NamespaceNameLabel {
			out.Namespaces = out.Namespaces.Add(q)
		} else {
			out.Pods = out.Pods.Add(q)
		}
	}
	return out
}

// action reads tcp/6379, udp/5000-5100 or the name of a port.
func (r *Report) action(at *field.Path, text string) policy.Port {
	if len(validation.IsValidPortName(text)) == 0 {
		return policy.Port{Name: text}
	}
	name, ports, _ := strings.Cut(text, "/")
	first, last, ranged := strings.Cut(ports, "-")
	if !ranged {
		last = first
	}
	protocol, _ := policy.ParseProtocol(name)
	from, fromErr := strconv.ParseUint(first, 10, 16)
	to, toErr := strconv.ParseUint(last, 10, 16)
	if !protocol.HasPorts() || !strings.EqualFold(name, protocol.String()) || fromErr != nil || toErr != nil || first[0] == '0' || last[0] == '0' || from > to {
		r.errorf(at, "%q is not an action: write tcp, udp or sctp with a port from 1 to 65535, as in tcp/6379 or udp/5000-5100, or a port's name", text)
	}
	return policy.Port{Protocol: protocol, From: uint16(from), To: uint16(to)}
}
