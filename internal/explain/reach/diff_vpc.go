package reach

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// rerouted reports whether the change may alter the way out of some Pods.
func (c *comparison) rerouted(k *kind) bool {
	return k.is.vpc.IsOverlay() && (c.routesEdited || c.edited[policy.Ref{Kind: policy.KindSubnet, Name: k.is.Subnet}])
}

// exits returns the prefixes at which the Pods' way out changes, before the change or after it. Those of routes are true.
func (k *kind) exits(dir policy.Direction) map[netip.Prefix]bool {
	exits := map[netip.Prefix]bool{}
	for _, s := range k.subjects() {
		if dir == policy.Ingress || !s.vpc.IsOverlay() {
			continue
		}
		subnet := s.model.SubnetOf(s.Pod)
		for prefix := range s.model.Exits(subnet) {
			exits[prefix] = exits[prefix] || slices.ContainsFunc(s.model.RouteTableOf(subnet).Routes, func(r policy.Route) bool { return r.Dst == prefix })
		}
	}
	return exits
}

// compareServices judges the flows from the Pods of overlay Vpcs to the Services that they may use.
// A port counts as closed if any of its backends is.
func (c *comparison) compareServices(kinds []*kind) {
	var affected map[policy.Ref]bool
	for _, k := range kinds {
		services := map[policy.Ref][]*policy.Service{}
		for _, s := range k.subjects() {
			if s.vpc.IsOverlay() {
				for service := range s.model.VpcServices(s.vpc) {
					services[service.Ref()] = append(services[service.Ref()], service)
				}
			}
		}
		if len(services) > 0 && affected == nil {
			affected = c.affectedServices(kinds)
		}
		for ref, versions := range services {
			if k.touch != untouched || affected[ref] || len(versions) == 1 {
				c.compareService(k, versions)
			}
		}
	}
}

// affectedServices returns the Services that are edited, or whose backends or their rules are.
func (c *comparison) affectedServices(kinds []*kind) map[policy.Ref]bool {
	affected, touched := maps.Clone(c.edited), map[*policy.Pod]bool{}
	for _, k := range kinds {
		for _, member := range k.names {
			for _, pod := range member.pods {
				touched[pod] = k.touch != untouched
			}
		}
	}
	for ref, service := range c.after.Services {
		for _, port := range service.Ports {
			backends := c.after.VpcBackends(service, port)
			old := c.before.Services[ref]
			affected[ref] = affected[ref] || old == nil || !slices.Equal(backends, c.before.VpcBackends(old, port)) ||
				slices.ContainsFunc(backends, func(b netip.AddrPort) bool { return touched[c.after.PodAt(c.after.Vpcs[service.Vpc()], b.Addr())] })
		}
	}
	return affected
}

// compareService takes a Service as it was and as it will be, or only one of them.
func (c *comparison) compareService(k *kind, versions []*policy.Service) {
	var ports []policy.NamedPort
	for _, service := range versions {
		ports = append(ports, service.Ports...)
	}
	ref := versions[0].Ref()
	changed := newPartition(nil, ports).compare(policy.IPv4, func(p Port) (was, is policy.Outcome) { return k.was.dials(ref, p), k.is.dials(ref, p) })
	for _, source := range k.names {
		c.record(source.name, ServiceName(versions[0]), []change{changed})
	}
}

// dials judges a flow from a Pod of an overlay Vpc to a Service, by the backend that fares worst.
func (s *subject) dials(ref policy.Ref, port Port) policy.Outcome {
	if s == nil || !s.vpc.IsOverlay() || s.model.Services[ref] == nil {
		return policy.Dropped
	}
	e := Explanation{From: PodEnd(s.Pod), To: End{Addr: policy.IPv4.First(s.model.Services[ref].ClusterIPs)}, Port: port}
	e.followPath(s.model)
	return outcomeOf(e.Steps)
}
