//go:build linux

package enforce_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

const outsideHost = "198.51.100.7"

// tenant returns a Pod of Subnet app.
func tenant(node, app, address, leased string) *policy.Pod {
	pod := podOn(node, app, address)
	pod.Subnet = "app"
	pod.SetLeased(netip.MustParseAddr(leased))
	return pod
}

// shop returns a cluster with an overlay Vpc that consumes Services and has a NATGateway.
func shop(more ...policy.Object) []policy.Object {
	near, far := nodeWith("near", "10.244.0.0/24"), nodeWith("far", "10.244.1.0/24")
	near.Addresses, far.Addresses = addrs("192.0.2.1"), addrs("192.0.2.2")
	return append([]policy.Object{
		near, far, &policy.Vpc{Name: "shop", ID: 2, Services: true}, &policy.NATGateway{Name: "out", Vpc: "shop"},
		&policy.Subnet{Name: "app", Vpc: "shop", CIDR: netip.MustParsePrefix("10.0.0.0/24")},
	}, more...)
}

func routesOut(dsts ...string) *policy.RouteTable {
	table := &policy.RouteTable{Name: "shop", Vpc: "shop"}
	for _, dst := range dsts {
		table.Routes = append(table.Routes, policy.Route{Dst: netip.MustParsePrefix(dst), Via: policy.ViaNATGateway, Gateway: "out"})
	}
	return table
}

func serviceAt(name, clusterIP string, scope *policy.ServiceScope, backends ...string) []policy.Object {
	http := []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}
	return []policy.Object{
		&policy.Service{Namespace: "shop", Name: name, ClusterIPs: addrs(clusterIP), Ports: http, Scope: scope},
		&policy.EndpointSlice{Namespace: "shop", Name: name, Service: name, Ports: http, Ready: addrs(backends...)},
	}
}

// holds checks the number of entries of some maps.
func (s *scene) holds(want map[string]int) {
	s.t.Helper()
	for name, n := range want {
		if got := s.Enforcer.State().Entries[name]; got != n {
			s.t.Errorf("%s has %d entries, want %d", name, got, n)
		}
	}
}

// The stories of a test share a node, since loading the programs takes longer than any of them.

func TestMapsOfAnOverlayFollowTheObjects(t *testing.T) {
	s := newScene(t, nil)
	sharingAndBackendsOfAVpcStartNoEpoch(s)
	leasedAddressIsInNoneOfItsPodsGroups(s)
	leasedAddressOfALocalPodComesFromItsLink(s)
	backendsOfAVpcFollowItsPodsWithoutANewSlice(s)
	vpcHasEntriesOnlyWhileItHasAPodOnTheNode(s)
	ruleOfVpcDefaultSelectsAPodAtItsLeasedAddress(s)
}

func TestFullMapsOfAnOverlayFailClosed(t *testing.T) {
	s := newScene(t, map[string]int{"exit_map": 12, "node_addr_map": 2, "vpc_service_map": 2})
	wayOutIsClosedWhileItsRoutesOrItsGuardDoNotFit(s)
	vpcServiceThatDoesNotFitIsNamedAndGetsFreedRoom(s)
}

func vpcHasEntriesOnlyWhileItHasAPodOnTheNode(s *scene) {
	web := tenant("near", "web", "10.0.0.2", "10.244.0.2")
	web.ProbePorts = []uint16{8080}
	cluster := slices.Clip(slices.Concat(
		shop(routesOut("0.0.0.0/0"), tenant("far", "db", "10.0.0.3", "10.244.1.3"), podOn("far", "mail", "10.244.1.4")),
		serviceAt("db", "10.96.0.1", &policy.ServiceScope{Vpc: "shop"}, "10.0.0.3"),
		serviceAt("mail", "10.96.0.2", &policy.ServiceScope{Sharing: policy.SharingOn}, "10.244.1.4"),
		serviceAt("private", "10.96.0.3", nil, "10.244.1.4"),
	))
	none := map[string]int{"vpc_service_map": 0, "exit_map": 0, "probe_port_map": 0, "pod_range_map": 0}
	s.apply(cluster...)
	s.holds(none)

	paths := map[string]bool{
		"10.96.0.1": true, "10.96.0.2": true, outsideHost: true,
		"10.96.0.3": false, "10.0.0.9": false, "10.244.1.3": false, "10.244.1.9": false, "192.0.2.2": false,
	}
	s.apply(append(cluster, web)...)
	s.problems()
	s.holds(map[string]int{"vpc_service_map": 4, "probe_port_map": 1})
	s.expect(web, policy.Egress, paths)

	s.Restart()
	s.expect(web, policy.Egress, paths)
	s.apply(append(cluster, web)...)
	s.expect(web, policy.Egress, paths)

	s.Restart()
	s.apply(cluster...)
	s.holds(none)
}

func sharingAndBackendsOfAVpcStartNoEpoch(s *scene) {
	web := tenant("near", "web", "10.0.0.2", "10.244.0.2")
	with := func(consumer string, backends ...string) []policy.Object {
		scope := &policy.ServiceScope{Sharing: policy.SharingOn, Consumers: []string{consumer}}
		return slices.Concat(shop(web), serviceAt("mail", "10.96.0.2", scope, backends...))
	}
	s.apply(with("shop", "10.244.1.4")...)
	epoch := s.Epochs.Current()
	s.expect(web, policy.Egress, map[string]bool{"10.96.0.2": true})
	s.apply(with("bank", "10.244.1.4")...)
	s.expect(web, policy.Egress, map[string]bool{"10.96.0.2": false})
	s.apply(with("shop", "10.244.1.5")...)
	s.expect(web, policy.Egress, map[string]bool{"10.96.0.2": true})
	if s.Epochs.Current() != epoch {
		s.t.Error("an epoch was started")
	}
}

func ruleOfVpcDefaultSelectsAPodAtItsLeasedAddress(s *scene) {
	mail := podOn("near", "mail", "10.244.0.4")
	s.apply(shop(mail, only(app("web")), tenant("far", "web", "10.0.0.2", "10.244.1.2"), tenant("far", "db", "10.0.0.3", "10.244.1.3"))...)
	s.expect(mail, policy.Ingress, map[string]bool{"10.244.1.2": true, "10.244.1.3": false, "10.0.0.2": false})

	s.apply(shop(mail, only(app("web")), tenant("far", "web", "10.0.0.2", "10.244.1.9"))...)
	s.expect(mail, policy.Ingress, map[string]bool{"10.244.1.2": false, "10.244.1.9": true})
}

func leasedAddressIsInNoneOfItsPodsGroups(s *scene) {
	web := tenant("far", "web", "10.0.0.2", "10.244.1.2")
	web.Groups = []string{"web"}
	s.apply(shop(web)...)
	for key, classed := range map[bpf.VpcAddr]bool{
		{VpcId: 2, Addr: bpf.FromAddr(web.IPv4())}: true, {VpcId: uint32(policy.DefaultVpcID), Addr: bpf.FromAddr(web.Leased())}: false,
	} {
		var member bpf.Member
		if err := s.Datapath.SgMembershipMap.Lookup(key, &member); err != nil || (member.ClassId != 0) != classed {
			s.t.Errorf("in Vpc %d the Pod has class %d: %v", key.VpcId, member.ClassId, err)
		}
	}
}

func leasedAddressOfALocalPodComesFromItsLink(s *scene) {
	web := tenant("near", "web", "10.0.0.2", "10.244.0.2")
	s.apply(shop(web)...)
	link := s.Enforcer.State().Endpoint(web.Name).Link
	link.Leased = netip.MustParseAddr("10.244.0.9")
	s.Do(func() error { s.Enforcer.Sync([]veth.Link{link}); return nil })
	if got := s.Names().PodAt(uint32(policy.DefaultVpcID), link.Leased); got != string(web.Name) || web.Leased() == link.Leased {
		s.t.Errorf("%s belongs to %q, and the caller's Pod has %s", link.Leased, got, web.Leased())
	}
}

func wayOutIsClosedWhileItsRoutesOrItsGuardDoNotFit(s *scene) {
	web := tenant("near", "web", "10.0.0.2", "10.244.0.2")
	open := func() {
		s.t.Helper()
		s.apply(shop(web, routesOut("0.0.0.0/0"))...)
		s.problems()
		s.expect(web, policy.Egress, map[string]bool{outsideHost: true})
	}
	open()
	s.apply(shop(web, routesOut("0.0.0.0/0"), &policy.Node{Name: "late", Addresses: addrs("192.0.2.3")})...)
	s.problems("late: node near has no room in node_addr_map", "app: node near has no room in node_addr_map")
	s.expect(web, policy.Egress, map[string]bool{"192.0.2.3": false})
	open()
	s.apply(shop(web, routesOut("0.0.0.0/0", "203.0.113.0/24"))...)
	s.problems("app: node near has no room in exit_map")
	s.expect(web, policy.Egress, map[string]bool{outsideHost: false})
	open()
}

func vpcServiceThatDoesNotFitIsNamedAndGetsFreedRoom(s *scene) {
	web := tenant("near", "web", "10.0.0.2", "10.244.0.2")
	cluster, own := shop(web, tenant("far", "db", "10.0.0.3", "10.244.1.3")), &policy.ServiceScope{Vpc: "shop"}
	first, second := serviceAt("first", "10.96.0.1", own, "10.0.0.3"), serviceAt("second", "10.96.0.2", own, "10.0.0.3")
	s.apply(slices.Concat(cluster, first)...)
	s.apply(slices.Concat(cluster, first, second)...)
	s.problems("shop/second: node near has no room in vpc_service_map")
	s.expect(web, policy.Egress, map[string]bool{"10.96.0.1": true, "10.96.0.2": false})

	s.apply(slices.Concat(cluster, second)...)
	s.problems()
	s.expect(web, policy.Egress, map[string]bool{"10.96.0.1": false, "10.96.0.2": true})
}

func backendsOfAVpcFollowItsPodsWithoutANewSlice(s *scene) {
	web := tenant("near", "web", "10.0.0.2", "10.244.0.2")
	service := serviceAt("db", "10.96.0.1", &policy.ServiceScope{Vpc: "shop", Selector: map[string]string{"app": "db"}}, "10.0.0.3")
	cluster := slices.Clip(shop(append(service, web)...))
	s.apply(cluster...)
	for _, step := range []struct {
		app      string
		backends uint32
	}{{"db", 1}, {"stranger", 0}, {"db", 1}} {
		s.apply(append(cluster, tenant("far", step.app, "10.0.0.3", "10.244.1.3"))...)
		key := bpf.VpcServiceKey{VpcId: 2, Addr: bpf.FromAddr(addrs("10.96.0.1")[0]), Port: bpf.SwapPort(80), Proto: uint8(policy.TCP)}
		var port bpf.VpcService
		if err := s.Datapath.VpcServiceMap.Lookup(key, &port); err != nil || port.Backends != step.backends {
			s.t.Errorf("with Pod %s at the slice's address, the port has %d backends: %v", step.app, port.Backends, err)
		}
	}
}
