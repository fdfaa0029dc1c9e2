//go:build linux

package enforce_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

func addrs(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func podOn(node, app string, addresses ...string) *policy.Pod {
	return &policy.Pod{Name: policy.NewPodName("shop", app), Node: node, Labels: map[string]string{"app": app}, Addresses: addrs(addresses...)}
}

// only returns a policy under which every Pod admits, and may dial, just these peers.
func only(peers ...policy.Peer) *policy.NetworkPolicy {
	rules := policy.Rules{Stated: true, List: []policy.Rule{{Peers: peers}}}
	return &policy.NetworkPolicy{Namespace: "shop", Name: "only", Selector: labels.Everything(), Rules: [2]policy.Rules{rules, rules}}
}

func app(name string) policy.Peer {
	return policy.Peer{Selector: &policy.PodSelector{Namespace: "shop", Pods: labels.SelectorFromSet(labels.Set{"app": name})}}
}

// scene is a node, and a source port for each new flow.
type scene struct {
	*rig.Node

	t    *testing.T
	port uint16
}

func newScene(t *testing.T, sizes map[string]int) *scene {
	t.Parallel()
	return &scene{Node: rig.New(t, "near", rig.Options{MapEntries: sizes}), t: t, port: 40000}
}

// apply also checks that the maps hold what the agent counts.
func (s *scene) apply(objects ...policy.Object) {
	s.t.Helper()
	s.Apply(objects...)
	for name, counted := range s.Enforcer.State().Entries {
		if held, err := bpfmap.Count(s.Datapath.Maps[name]); err != nil || held != counted {
			s.t.Errorf("%s holds %d entries, and the agent counts %d: %v", name, held, counted, err)
		}
	}
}

// expect opens a flow with each peer, and checks which of them pass.
func (s *scene) expect(pod *policy.Pod, dir policy.Direction, passes map[string]bool) {
	s.t.Helper()
	for text, want := range passes {
		to := netip.MustParseAddr(text)
		from, run := policy.FamilyOf(to).First(pod.Addresses), s.Send
		if dir == policy.Ingress {
			from, to, run = to, from, s.Receive
		}
		s.port++
		syn := rig.Packet{From: netip.AddrPortFrom(from, s.port), To: netip.AddrPortFrom(to, 80), Protocol: policy.TCP, Flags: rig.SYN}
		if visit := run(pod.Name, syn.Frame()); visit.Dropped == want {
			s.t.Errorf("%s of %s with %s: passes is %t, want %t: %+v", dir, pod.Name, text, !want, want, visit.Last())
		}
	}
}

// problems checks that there is one problem for each of the texts, which has it.
func (s *scene) problems(texts ...string) {
	s.t.Helper()
	var got []string
	for _, p := range s.Enforcer.State().Problems {
		got = append(got, p.Object.String()+": "+p.Message)
	}
	if !slices.EqualFunc(got, texts, strings.Contains) {
		s.t.Errorf("the problems are %q, want %q", got, texts)
	}
}

func TestBothFamiliesFollowTheObjectsAndOutliveARestart(t *testing.T) {
	s := newScene(t, nil)
	web, solo := podOn("near", "web", "fd00::2", "10.0.0.2"), podOn("near", "solo", "fd00::3")
	block := policy.Peer{CIDR: netip.MustParsePrefix("2001:db8::/32"), Except: []netip.Prefix{netip.MustParsePrefix("2001:db8::7/128")}}
	http := []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}
	lasting := []policy.Object{web, solo, only(app("db"), block), podOn("far", "other", "10.0.1.3", "fd00:1::3")}
	passing := []policy.Object{
		podOn("far", "db", "10.0.1.2", "fd00:1::2"),
		&policy.Node{Name: "far", Addresses: addrs("fd00:ff::2", "192.0.2.2")},
		&policy.Service{Namespace: "shop", Name: "db", ClusterIPs: addrs("10.96.0.1", "fd96::1"), Ports: http},
		&policy.EndpointSlice{Namespace: "shop", Name: "db-4", Service: "db", Ports: http, Ready: addrs("10.0.1.3")},
		&policy.EndpointSlice{Namespace: "shop", Name: "db-6", Service: "db", Ports: http, Ready: addrs("fd00:1::2")},
	}
	s.apply(slices.Concat(lasting, passing)...)
	s.problems()
	s.expect(web, policy.Ingress, map[string]bool{"10.0.1.2": true, "fd00:1::2": true, "10.0.1.3": false, "fd00:1::3": false})
	s.expect(web, policy.Egress, map[string]bool{"10.96.0.1": false, "fd96::1": true})
	s.expect(solo, policy.Egress, map[string]bool{"2001:db8::6": true, "2001:db8::7": false, "2001:db8::8": true, "2001:db9::": false})
	if n := s.Enforcer.State().Entries["node_addr6_map"]; n != 1 {
		t.Errorf("node_addr6_map has %d entries, want the other node's", n)
	}

	id := s.EndpointID(solo.Name)
	s.Restart()
	s.Apply(lasting...) // The earlier agent's rules stay for their grace, uncounted.
	s.expect(solo, policy.Egress, map[string]bool{"fd00:1::2": false, "fd96::1": false, "2001:db8::6": true})
	if left := s.Enforcer.State().Entries; left["node_addr6_map"]+left["service6_map"] != 0 || left["sg_membership6_map"] != 3 || s.EndpointID(solo.Name) != id {
		t.Errorf("after a restart the maps hold %v, and endpoint %d is %d", left, id, s.EndpointID(solo.Name))
	}
}

func TestPodKeepsItsFlowsWhenItsIPv6AddressBecomesKnown(t *testing.T) {
	s := newScene(t, nil)
	rules := only(policy.Peer{CIDR: netip.MustParsePrefix("0.0.0.0/0")})
	rules.Rules[policy.Egress].List = nil
	client, server := netip.MustParseAddrPort("198.51.100.1:1000"), netip.MustParseAddrPort("10.0.0.2:53")
	s.apply(podOn("near", "web", "10.0.0.2"), rules)
	s.Receive("shop/web", rig.Packet{From: client, To: server, Protocol: policy.UDP}.Frame())

	web := podOn("near", "web", "10.0.0.2", "fd00::2")
	s.apply(web, rules)
	if visit := s.Send(web.Name, rig.Packet{From: server, To: client, Protocol: policy.UDP}.Frame()); visit.Dropped {
		t.Errorf("the reply was dropped: %+v", visit.Last())
	}
	s.expect(web, policy.Ingress, map[string]bool{"198.51.100.1": true, "2001:db8::1": false})
}

func TestFullIPv6MapIsNamedAndCostsIPv4Nothing(t *testing.T) {
	s := newScene(t, map[string]int{"sg_membership6_map": 1, "node_addr6_map": 1, "service6_map": 1, "policy_peer6_map": 8})
	web, db := podOn("near", "web", "10.0.0.2", "fd00::2"), podOn("far", "db", "10.0.1.2", "fd00:1::2")
	far, near := &policy.Node{Name: "far", Addresses: addrs("fd00:ff::2")}, &policy.Node{Name: "near", Addresses: addrs("fd00:ff::1")}
	service := &policy.Service{Namespace: "shop", Name: "db", ClusterIPs: addrs("10.96.0.1", "fd96::1"), Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}}
	s.apply(web, far, only(app("db")))
	s.apply(web, far, only(app("db")), db, near, service)
	s.problems("far: node near has no room in node_addr6_map", "shop/db: node near has no room in sg_membership6_map", "shop/db: node near has no room in service6_map")
	s.expect(web, policy.Ingress, map[string]bool{"10.0.1.2": true, "fd00:1::2": false})

	// Room that is freed goes to what waits.
	web = podOn("near", "web", "10.0.0.2")
	s.apply(web, only(app("db")), db)
	s.problems()
	if err := s.Datapath.SgMembership6Map.Lookup(bpf.VpcAddress{VpcId: uint32(policy.DefaultVpcID), Addr: bpf.AddressOf(db.Addresses[1])}, new(bpf.Member)); err != nil {
		t.Errorf("the address that waited: %v", err)
	}

	s.apply(web, db, only(app("db"), policy.Peer{CIDR: netip.MustParsePrefix("::/0"), Except: []netip.Prefix{netip.MustParsePrefix("fd00::/8")}}))
	s.problems("no room in policy_peer6_map", "no room in policy_peer6_map")
	s.expect(web, policy.Ingress, map[string]bool{"10.0.1.2": false})
}

func TestNodeWithOnlyIPv6SaysThatItCarriesNoOverlay(t *testing.T) {
	s := newScene(t, nil)
	pod := podOn("near", "web", "10.0.0.2")
	pod.Subnet = "app"
	overlay := []policy.Object{
		pod, &policy.Vpc{Name: "shop", ID: 2}, &policy.Subnet{Name: "app", Vpc: "shop", CIDR: netip.MustParsePrefix("10.0.0.0/24")}, &policy.Node{Name: "far"},
	}
	s.apply(append(overlay, &policy.Node{Name: "near", Addresses: addrs("fd00:ff::1")})...)
	s.problems("no IPv4 address")
	if _, err := s.Enforcer.Plan(pod.Name, ""); err == nil || !strings.Contains(err.Error(), "carries no overlay") {
		t.Errorf("the plan's error is %v", err)
	}

	s.apply(append(overlay, &policy.Node{Name: "near", Addresses: addrs("fd00:ff::1", "192.0.2.1")})...)
	s.problems()
	if plan, err := s.Enforcer.Plan(pod.Name, ""); err != nil || plan.Tunnel != netip.MustParseAddr("192.0.2.1") {
		t.Errorf("with IPv6 first the tunnel ends at %s: %v", plan.Tunnel, err)
	}
}

func TestNetfilterJudgesBothFamiliesUnlessOneSkipsIt(t *testing.T) {
	s := newScene(t, nil)
	if s.Datapath.NATLimit != nil {
		t.Skip(s.Datapath.NATLimit)
	}
	web := podOn("near", "web", "10.0.0.2", "fd00::2")
	s.apply(web, only(app("db")))
	link := s.Enforcer.State().Endpoint(web.Name).Link
	link.NATLimit, link.NATLimit6 = nil, errors.New("the bridge skips ip6tables")
	var pins []string
	serve := func(clusterIPs ...string) (limit error) {
		s.Enforcer.Put(&policy.Service{Namespace: "shop", Name: "db", ClusterIPs: addrs(clusterIPs...)})
		s.Do(func() (err error) {
			s.Enforcer.Sync([]veth.Link{link})
			pins, err = filepath.Glob(filepath.Join(bpf.LayoutDir(s.PinDir()), "after_nat_*"))
			return err
		})
		return s.Enforcer.State().Endpoint(web.Name).NATLimit
	}
	for range 2 {
		if limit := serve("10.96.0.1"); limit != nil || len(pins) != 2 {
			t.Fatalf("the limit is %v and the links are %v, want none and one for each family", limit, pins)
		}
		s.Do(func() error { return os.Remove(pins[1]) })
	}
	if limit := serve("10.96.0.1", "fd96::1"); !errors.Is(limit, link.NATLimit6) {
		t.Errorf("with an IPv6 Service the limit is %v", limit)
	}
}

// A bridge that skips ip6tables would deliver whatever pod_egress leaves for after_nat.
func TestFullIPv4ServiceMapLeavesNoIPv6ForNetfilter(t *testing.T) {
	s := newScene(t, map[string]int{"service_map": 1})
	if s.Datapath.NATLimit != nil {
		t.Skip(s.Datapath.NATLimit)
	}
	web := podOn("near", "web", "10.0.0.2", "fd00::2")
	service := &policy.Service{Namespace: "shop", Name: "db", ClusterIPs: addrs("10.96.0.1"), Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}}
	s.apply(web, only(app("db")), service)
	s.problems("no room in service_map")
	link := s.Enforcer.State().Endpoint(web.Name).Link
	link.NATLimit, link.NATLimit6 = nil, errors.New("the bridge skips ip6tables")
	s.Do(func() error { s.Enforcer.Sync([]veth.Link{link}); return nil })
	if limit := s.Enforcer.State().Endpoint(web.Name).NATLimit; limit != nil {
		t.Errorf("IPv4 is not judged by its backend: %v", limit)
	}
	s.expect(web, policy.Egress, map[string]bool{"fd00::3": false})
}

func TestPodSendsFromItsIPv6AddressBeforeItsEndpointHasIt(t *testing.T) {
	s := newScene(t, nil)
	web := podOn("near", "web", "10.0.0.2", "fd00::2")
	s.apply(web)
	ifindex := uint32(s.Enforcer.State().Endpoint(web.Name).Link.Index)
	var endpoint bpf.Endpoint
	err := s.Datapath.IfindexSubnet.Lookup(ifindex, &endpoint)
	endpoint.Addr6 = bpf.Address{}
	if err := errors.Join(err, s.Datapath.IfindexSubnet.Put(ifindex, endpoint)); err != nil {
		t.Fatal(err)
	}
	s.expect(web, policy.Egress, map[string]bool{"2001:db8::1": true})
}
