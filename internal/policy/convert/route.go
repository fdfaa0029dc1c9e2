package convert

import (
	"slices"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const routedByCNI = "is accepted and does nothing: the cluster's own CNI routes Vpc default"

// NATGateway converts a NATGateway.
func NATGateway(in *v1alpha1.NATGateway) (*policy.NATGateway, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	r.routedVpc(in.Spec.Vpc)
	if in.Spec.ExternalNetwork != "" {
		r.noticef(spec("externalNetwork"), "is accepted and does nothing: the node's own network is used")
	}
	return &policy.NATGateway{Name: in.Name, Vpc: in.Spec.Vpc}, r
}

// RouteTable converts a RouteTable. It leaves out the routes for IPv6.
func RouteTable(in *v1alpha1.RouteTable) (*policy.RouteTable, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	r.routedVpc(in.Spec.Vpc)
	out := &policy.RouteTable{Name: in.Name, Vpc: in.Spec.Vpc}
	if len(in.Spec.Routes) > policy.MaxRoutes {
		r.errorf(spec("routes"), "has %d routes, and the limit is %d", len(in.Spec.Routes), policy.MaxRoutes)
		return out, r
	}
	for i, written := range in.Spec.Routes {
		at := spec("routes").Index(i)
		route := policy.Route{Dst: r.cidr(at.Child("dst"), written.Dst), Via: written.Via.Type}
		switch route.Via {
		case policy.ViaNATGateway:
			route.Gateway = written.Via.NATGateway
			r.name(at.Child("via", "natGateway"), route.Gateway)
		case "":
			r.errorf(at.Child("via", "type"), "is required: use %s", policy.ViaNATGateway)
		default:
			r.noticef(at.Child("via", "type"), "%q routes nothing, so %s is out of reach: only %s leads out", route.Via, route.Dst, policy.ViaNATGateway)
		}
		switch {
		case !route.Dst.IsValid():
		case route.Dst.Addr().Is6():
			r.noticef(at.Child("dst"), "%s routes nothing, since an overlay carries only IPv4", route.Dst)
		case slices.ContainsFunc(out.Routes, func(earlier policy.Route) bool { return earlier.Dst == route.Dst }):
			r.errorf(at.Child("dst"), "%s is also the dst of an earlier route", route.Dst)
		default:
			out.Routes = append(out.Routes, route)
		}
	}
	return out, r
}

func (r *Report) routedVpc(name string) {
	if r.name(spec("vpc"), name); name == policy.DefaultVpc {
		r.noticef(spec("vpc"), "default "+routedByCNI)
	}
}
