package epoch

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// NameBackends gives each edit of an EndpointSlice the names of the Pods that it adds or
// removes. A Pod that the model no longer has is looked for among the edits.
func NameBackends(edits []Edit, m *policy.Model) {
	type place struct {
		vpc  *policy.Vpc
		addr netip.Addr
	}
	departed := map[place]policy.PodName{}
	for _, edit := range edits {
		if pod, ok := edit.Before.(*policy.Pod); ok {
			for _, addr := range pod.Addresses {
				departed[place{m.VpcOf(pod), addr}] = pod.Name
			}
		}
	}
	for i := range edits {
		edit := &edits[i]
		if edit.Ref.Kind != policy.KindEndpointSlice {
			continue
		}
		before, after := versions[policy.EndpointSlice](*edit)
		vpc := m.Vpcs[policy.DefaultVpc]
		if service := cmp.Or(m.Services[after.ServiceRef()], m.Services[before.ServiceRef()]); service != nil {
			vpc = m.Vpcs[service.Vpc()]
		}
		present := func(addr netip.Addr) policy.PodName {
			if pod := m.PodAt(vpc, addr); pod != nil {
				return pod.Name
			}
			return ""
		}
		edit.backends = map[netip.Addr]policy.PodName{}
		for _, addr := range slices.Concat(without(before.Ready, after.Ready), before.Draining, after.Draining) {
			// Another Pod may have taken the address already.
			edit.backends[addr] = cmp.Or(departed[place{vpc, addr}], present(addr))
		}
		for _, addr := range without(after.Ready, before.Ready) {
			edit.backends[addr] = present(addr)
		}
	}
}

// versions returns an edit's objects, with an empty one for that which is missing.
func versions[T any, P interface {
	*T
	policy.Object
}](e Edit) (before, after P) {
	version := func(object policy.Object) P {
		if p, ok := object.(P); ok {
			return p
		}
		return new(T)
	}
	return version(e.Before), version(e.After)
}

func (e Edit) serviceDiff() []string {
	before, after := versions[policy.Service](e)
	return slices.Concat(
		listDiff("ports", before.Ports, after.Ports, portName),
		listDiff("addresses", before.Addresses(), after.Addresses(), netip.Addr.String),
		e.scopeDiff())
}

// scopeDiff says how an edit changes which Vpcs may use a Service, which is a change of policy.
func (e Edit) scopeDiff() []string {
	if e.Ref.Kind != policy.KindService || e.Before == nil || e.After == nil {
		return nil
	}
	before, after := versions[policy.Service](e)
	consumers := func(s *policy.Service) string {
		switch {
		case !s.Shared():
			return ""
		case s.Scope == nil || len(s.Scope.Consumers) == 0:
			return "every Vpc"
		}
		return strings.Join(s.Scope.Consumers, ",")
	}
	return slices.Concat(fieldDiff("vpc", before.Vpc(), after.Vpc()), fieldDiff("shared with", consumers(before), consumers(after)))
}

func (e Edit) sliceDiff() []string {
	before, after := versions[policy.EndpointSlice](e)
	service := policy.Ref{Kind: policy.KindService, Namespace: e.Ref.Namespace, Name: cmp.Or(after.Service, before.Service)}
	backend := func(addr netip.Addr) string { return cmp.Or(string(e.backends[addr]), addr.String()) }
	return slices.Concat(
		listDiff("ready backends of "+policy.Describe(service), before.Ready, after.Ready, backend),
		listDiff("draining backends", before.Draining, after.Draining, backend),
		listDiff("target ports", before.Ports, after.Ports, portName))
}

func portName(p policy.NamedPort) string {
	if p.Name == "" {
		return fmt.Sprintf("%s/%d", p.Protocol, p.Port)
	}
	return fmt.Sprintf("%s/%d (%s)", p.Protocol, p.Port, p.Name)
}
