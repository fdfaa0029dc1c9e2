package controller

import (
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// verdict is the content of a condition. The zero value is no condition.
type verdict struct {
	reason  v1alpha1.Reason
	message string
}

func verdictf(reason v1alpha1.Reason, format string, args ...any) verdict {
	return verdict{reason, fmt.Sprintf(format, args...)}
}

func valid() verdict { return verdict{reason: v1alpha1.ReasonValid} }

func (v verdict) ok() bool {
	return v.reason == v1alpha1.ReasonValid || v.reason == v1alpha1.ReasonAllocated
}

func (v *view) missing(reason v1alpha1.Reason, kind policy.Kind, name string) verdict {
	// A Pod's annotation can be far longer than any name.
	name = fmt.Sprintf("%.253s", name)
	if matches := nearest.Matches(name, v.names(kind)); len(matches) > 0 {
		return verdictf(reason, "%s %q does not exist (did you mean %s?)", kind, name, matches[0])
	}
	return verdictf(reason, "%s %q does not exist", kind, name)
}

// judge returns what is to be written of the custom kinds but Vpc.
func (v *view) judge() []change {
	var changes []change
	for subnet, standing := range v.subnetStandings() {
		changes = append(changes, change{record: subnet, verdict: v.readiness(subnet, standing)})
	}
	others := slices.Concat(v.byKind[policy.KindNetworkACL], v.byKind[policy.KindSecurityGroup])
	if !v.partial {
		others = slices.Concat(others, v.byKind[policy.KindNATGateway], v.byKind[policy.KindRouteTable])
	}
	for _, r := range others {
		changes = append(changes, change{record: r, verdict: v.readiness(r, v.standing(r))})
	}
	return slices.DeleteFunc(changes, change.done)
}

// standing judges an object of a Vpc, but for its references.
func (v *view) standing(r *record) verdict {
	switch {
	case r.fault != "":
		return verdict{v1alpha1.ReasonInvalid, r.fault}
	case r.vpc != policy.DefaultVpc && v.find(policy.KindVpc, r.vpc) == nil:
		return v.missing(v1alpha1.ReasonVpcNotFound, policy.KindVpc, r.vpc)
	}
	return valid()
}

// subnetStandings adds overlaps to standing. Only a Subnet that passes gives out addresses.
func (v *view) subnetStandings() map[*record]verdict {
	standings := map[*record]verdict{}
	accepted := map[string][]*record{}
	for _, subnet := range v.byKind[policy.KindSubnet] {
		standing := v.standing(subnet)
		for _, older := range accepted[subnet.vpc] {
			if standing.ok() && older.cidr.Overlaps(subnet.cidr) {
				standing = verdictf(v1alpha1.ReasonOverlap, "%s overlaps %s of Subnet %s in Vpc %s", subnet.cidr, older.cidr, older.Name, subnet.vpc)
			}
		}
		if standings[subnet] = standing; standing.ok() {
			accepted[subnet.vpc] = append(accepted[subnet.vpc], subnet)
		}
	}
	return standings
}

var notFound = map[policy.Kind]v1alpha1.Reason{
	policy.KindNetworkACL:    v1alpha1.ReasonNetworkACLNotFound,
	policy.KindSecurityGroup: v1alpha1.ReasonSecurityGroupNotFound,
	policy.KindNATGateway:    v1alpha1.ReasonNATGatewayNotFound,
	policy.KindRouteTable:    v1alpha1.ReasonRouteTableNotFound,
}

// readiness adds the first broken reference to a standing.
func (v *view) readiness(r *record, standing verdict) verdict {
	if !standing.ok() {
		return standing
	}
	for _, n := range r.needs {
		switch other := v.byRef[n.Ref]; {
		case v.partial && n.Kind == policy.KindRouteTable:
		case other == nil:
			reason := notFound[n.Kind]
			return verdictf(reason, "%s: %s", v.missing(reason, n.Kind, n.Name).message, n.effect)
		case other.vpc != r.vpc:
			return verdictf(v1alpha1.ReasonCrossVpcReference, "%s %s is in Vpc %s, not in Vpc %s: %s", n.Kind, n.Name, other.vpc, r.vpc, n.effect)
		}
	}
	return standing
}
