//go:build linux

package node_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const sceneExternals = 8

// farAddr returns an address in no Subnet. Only Externals have those, until an edit gives one to another object.
func (s *scene) farAddr() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 3, byte(2 + s.IntN(24))}) }

// external returns a machine for an even n, and else a remote Pod. Some of its addresses may be another's.
func (s *scene) external(n int) *policy.External {
	x := &policy.External{Namespace: sceneNamespaces()[n%3], Name: fmt.Sprint("ext-", n), Labels: s.labels(), Ports: s.namedPorts()}
	for range 1 + s.IntN(2) {
		if addr := pick(s, s.addr(), s.farAddr()); addr.IsPrivate() || addr.As4()[0] == 192 {
			x.Addresses = append(x.Addresses, s.spread(addr)...)
		}
	}
	x.Addresses = append(x.Addresses, s.spread(s.farAddr())...)
	slices.SortFunc(x.Addresses, netip.Addr.Compare)
	x.Addresses = slices.Compact(x.Addresses)
	if cluster := (labels.Set{v1alpha1.LabelCluster: []string{"east", "west"}[n/4]}); n%2 == 1 {
		x.Labels = labels.Merge(x.Labels, cluster)
		x.Remote = &policy.Namespace{Name: x.Namespace, Labels: labels.Merge(s.labels(), cluster)}
		x.Remote.Labels[policy.NamespaceNameLabel] = x.Namespace
	} else if s.oneIn(8) {
		maps.Copy(x.Labels, cluster) // which makes it no remote Pod
	}
	return x
}

// peerSelector is selector for a rule's peer, which now and then names a cluster.
func (s *scene) peerSelector() labels.Selector {
	const cluster = v1alpha1.LabelCluster
	return s.selector(cluster, cluster+"=east", cluster+",a!=1", cluster+"!=east")
}

func (s *scene) accessPolicy(n int) *policy.AccessPolicy {
	selector := func(pods labels.Selector) *policy.PodSelector {
		namespaces := labels.NewSelector()
		if s.oneIn(3) {
			namespaces, _ = labels.Parse(policy.NamespaceNameLabel + "=" + pick(s, sceneNamespaces()...))
		}
		return &policy.PodSelector{Namespaces: namespaces, Pods: pods}
	}
	p := &policy.AccessPolicy{Name: fmt.Sprint("acp-", n), Isolates: s.oneIn(3)}
	for i := range 1 + s.IntN(3) {
		rule := policy.Rule{Number: i, Ports: s.ports()}
		if s.oneIn(3) {
			rule.Ports = append(rule.Ports, policy.Port{Name: s.portName()})
		}
		for range 1 + s.IntN(2) {
			if s.oneIn(4) {
				rule.Peers = append(rule.Peers, s.ranges(s.prefix())...)
			} else {
				rule.Peers = append(rule.Peers, policy.Peer{Selector: selector(s.peerSelector())})
			}
		}
		statement := policy.Statement{Resources: []*policy.PodSelector{selector(s.selector())}}
		// One that cannot be read has no rule.
		if !s.oneIn(10) {
			statement.Rules = []policy.Rule{rule}
		}
		p.Statements = append(p.Statements, statement)
	}
	return p
}

func (s *scene) addExternals() {
	for n := range sceneExternals {
		s.add(s.external(n))
	}
	for n := range s.IntN(4) {
		s.add(s.accessPolicy(n))
	}
}

// externalAddr returns an address that an External has or may get.
func (s *scene) externalAddr() netip.Addr {
	var addrs []netip.Addr
	for _, object := range s.objects {
		if x, ok := object.(*policy.External); ok {
			addrs = append(addrs, x.Addresses...)
		}
	}
	return inFamily(policy.IPv4, pick(s, append(addrs, s.farAddr())...))
}

// edit adds, changes or removes one object that bears on Externals. Unlike a new
// scene, that has the node rewrite only what it takes to depend on the object.
func (s *scene) edit() {
	addrs := s.spread(s.externalAddr())
	var object policy.Object
	switch s.IntN(8) {
	case 0:
		object = &policy.Node{Name: "rival", Addresses: addrs, StatusAddresses: addrs}
	case 1:
		object = &policy.Node{Name: "rival", PodCIDRs: []netip.Prefix{prefixIn(pick(s, s.families()...), netip.MustParsePrefix("10.0.3.16/28"))}}
	case 2:
		object = &policy.Service{Namespace: "x", Name: "rival", ExternalIPs: addrs}
	case 3:
		object = &policy.Pod{Name: "x/rival", Node: remoteNode, Addresses: s.spread(s.farAddr()), Labels: s.labels()}
	case 4:
		name := pick(s, sceneNamespaces()...)
		object = &policy.Namespace{Name: name, Labels: labels.Merge(s.labels(), labels.Set{policy.NamespaceNameLabel: name})}
	case 5:
		object = s.accessPolicy(s.IntN(4))
	default:
		object = s.external(s.IntN(sceneExternals))
	}
	existed := s.model.Get(object.Ref()) != nil
	s.objects = slices.DeleteFunc(slices.Clone(s.objects), func(o policy.Object) bool { return o.Ref() == object.Ref() })
	if !existed || !s.oneIn(3) {
		s.add(object)
	}
	s.model = policy.NewModel(s.objects...)
}

// externalCases names what a flow and its decisions show of Externals and statements.
func (s *scene) externalCases(pod *policy.Pod, dir policy.Direction, flow policy.Query, decisions []policy.Decision) map[string]bool {
	cases := map[string]bool{}
	for _, d := range decisions {
		addr := flow.Peer
		if d.Backend.IsValid() {
			addr = d.Backend.Addr()
		}
		if list, ok := s.model.Get(firstOf(d.By)).(*policy.AccessPolicy); ok {
			cases[fmt.Sprintf("statement, isolates: %t, by rule: %t", list.Isolates, d.Rule != nil)] = true
		}
		owner := s.model.ExternalAt(addr)
		if pod.Subnet != "" || !d.Layer.Kubernetes() || len(s.model.ExternalsAt(addr)) == 0 {
			continue
		}
		if owner == nil {
			cases[externalInConflict] = true
			cases[contenderDenied] = cases[contenderDenied] || d.Rule != nil && slices.ContainsFunc(d.Rule.Peers, func(p policy.Peer) bool {
				return p.Selector != nil && slices.ContainsFunc(s.model.Contenders(addr), func(x *policy.External) bool {
					return d.Action == policy.Deny && s.model.Selects(p.Selector, x.Identity())
				})
			})
			continue
		}
		if d.Rule != nil && slices.ContainsFunc(d.Rule.Peers, func(p policy.Peer) bool { return p.Selector != nil && s.model.Selects(p.Selector, owner.Identity()) }) {
			cases[fmt.Sprintf("%s selected, by a tier: %t", owner.Ref().Kind, d.Layer.IsTier())] = true
		}
		if d.Rule != nil && dir == policy.Egress && slices.ContainsFunc(owner.Ports, func(p policy.NamedPort) bool {
			return p.Port == flow.Port && slices.ContainsFunc(d.Rule.Ports, func(r policy.Port) bool { return r.Name == p.Name })
		}) {
			cases[externalPortName] = true
		}
		cases[externalBackend] = cases[externalBackend] || d.Backend.IsValid()
	}
	maps.DeleteFunc(cases, func(_ string, is bool) bool { return !is })
	return cases
}

func firstOf(refs []policy.Ref) (first policy.Ref) {
	if len(refs) > 0 {
		first = refs[0]
	}
	return first
}
