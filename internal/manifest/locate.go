package manifest

import (
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// Locate returns a finding about the Bundle's model with its file, line and field.
// The findings of a workload's Pods all lead to the workload.
func (b *Bundle) Locate(f policy.Finding) Problem {
	e, ok := b.entries[f.Object]
	if !ok {
		return Problem{Object: f.Object, Message: f.Message}
	}
	field := map[policy.Part]string{
		policy.PartIngress:   "spec.ingress",
		policy.PartEgress:    "spec.egress",
		policy.PartSelector:  "spec.podSelector",
		policy.PartAddresses: "status.podIPs",
		policy.PartVpc:       "spec.vpc",
		policy.PartACL:       "spec.networkACL",
		policy.PartNode:      "spec.nodeName",
		policy.PartSubnet:    convert.Annotation(v1alpha1.AnnotationSubnet).String(),
		policy.PartGroups:    convert.Annotation(v1alpha1.AnnotationSecurityGroups).String(),
	}[f.Part]
	if f.Rule != nil {
		field += fmt.Sprintf("[%d]", ruleIndex(e.source, f))
	}
	return e.problem(field, "%s", f.Message)
}

// ruleIndex undoes the sorting of an ACL's rules by priority.
func ruleIndex(src source, f policy.Finding) int {
	acl, ok := src.(*v1alpha1.NetworkACL)
	if !ok {
		return f.Rule.Number
	}
	rules := acl.Spec.Ingress
	if f.Part == policy.PartEgress {
		rules = acl.Spec.Egress
	}
	return slices.IndexFunc(rules, func(r v1alpha1.NetworkACLRule) bool { return int(r.Priority) == f.Rule.Number })
}
