//go:build linux

package node_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// addTranslation gives the scene's overlay leased addresses, Services and routes.
func (s *scene) addTranslation() {
	const vpc = "overlay"
	s.model.Vpcs[vpc].Services = !s.oneIn(6)
	for _, object := range s.objects {
		if pod, ok := object.(*policy.Pod); ok && pod.Subnet != "" {
			addr := pod.IPv4().As4()
			// Some are addresses that the rules and the backends name.
			if addr[3] += 5; addr[3] > 8 {
				addr[1] = 244
			}
			if addr[3] == 8 {
				addr[3] = 1
			}
			pod.SetLeased(netip.AddrFrom4(addr))
		}
	}
	for _, service := range s.services {
		// The API server refuses a Service that has a port twice.
		service.Ports = slices.CompactFunc(service.Ports, func(a, b policy.NamedPort) bool { return a.Protocol == b.Protocol && a.Port == b.Port })
		service.Scope = pick(s, nil, &policy.ServiceScope{Vpc: vpc}, &policy.ServiceScope{Vpc: vpc}, new(shared()), new(shared(vpc)), new(shared("another")))
	}
	s.add(&policy.NATGateway{Name: "out", Vpc: vpc})
	for _, name := range []string{vpc, "second"} {
		table := &policy.RouteTable{Name: name, Vpc: vpc}
		for range s.IntN(5) {
			route := policy.Route{Dst: s.prefix(), Via: policy.ViaNATGateway, Gateway: pick(s, "out", "out", "out", "missing")}
			if !slices.ContainsFunc(table.Routes, func(r policy.Route) bool { return r.Dst == route.Dst }) {
				table.Routes = append(table.Routes, route)
			}
		}
		s.add(table)
	}
	s.model.Subnets[vpc+"-1"].RouteTable = pick(s, "", "second")
	s.model = policy.NewModel(s.objects...)
}

// lead tells from a first packet's visit where the programs led it.
func lead(visit rig.Visit, flow policy.Query) policy.Lead {
	translated := visit.Last().Destination
	switch {
	case visit.Dropped || visit.Last().Reason == trace.BackendMiss:
		return policy.Nowhere
	case !translated.IsValid():
		return policy.ToPod
	case !visit.ToKernel:
		return policy.ToOwnService
	case translated.Addr() != flow.Peer:
		return policy.ToSharedService
	}
	return policy.ToOutside
}

func TestKernelAgreesWithTheModelOnTranslatedFlows(t *testing.T) {
	t.Parallel()
	const perScene = 200
	packets := *propertyPackets / 10
	node := rig.New(t, localNode, rig.Options{ConntrackEntries: 16})
	met := map[string]int{}
	var s scene
	for sent := range packets {
		if sent%perScene == 0 {
			s = newScene(rand.New(rand.NewPCG(*propertySeed, uint64(sent))))
			s.addTranslation()
			s.local = slices.DeleteFunc(s.local, func(p *policy.Pod) bool { return p.Subnet == "" })
			node.Apply(s.objects...)
		}
		pod, _, flow := s.flow()
		if s.oneIn(5) {
			flow.Peer = netip.MustParseAddr(pick(&s, "9.255.255.255", "10.0.2.1", "10.244.0.9", "198.51.100.1", s.externalAddr().String(), s.externalAddr().String()))
		}
		visit := firstVisit(node, pod, policy.Egress, flow, 40000)
		path, last := s.model.Path(pod, flow), visit.Last()
		fail := func(got, want any) {
			t.Fatalf("seed %d, packet %d of %s: %+v\nkernel: %+v\nmodel:  %+v\npath: %+v\nlast step: %+v", *propertySeed, sent, pod.Name, flow, got, want, path, last)
		}
		if path.Leads == policy.Nowhere {
			if got := lead(visit, flow); got != policy.Nowhere || (last.Reason == trace.BackendMiss) != (path.DeadEnd == policy.EndNoBackend) {
				fail(got, path.Why)
			}
			continue
		}

		if path.Target.Service != nil {
			if flow.Backend = last.Destination; !slices.Contains(path.Target.Backends, flow.Backend) {
				fail(flow.Backend, path.Target.Backends)
			}
		}
		reference := s.model.Evaluate(pod, policy.Egress, flow)
		if want, got := expected(spoken(reference.Decisions)...), observed(visit); !slices.Equal(got, want) {
			fail(got, want)
		}
		// A Vpc's own Service may list an address that no Pod has.
		vacant := path.Leads == policy.ToOwnService && s.model.PodAt(s.model.VpcOf(pod), flow.Backend.Addr()) == nil
		if !reference.Allowed() || vacant {
			path.Leads = policy.Nowhere
		}
		if got := lead(visit, flow); got != path.Leads {
			fail(got, path.Leads)
		}
		met[fmt.Sprint(s.model.Path(pod, flow).Leads, reference.Allowed())]++
		if path.Leads == policy.ToOutside && s.model.ExternalAt(flow.Peer) != nil {
			met["out to an External"]++
		}
	}

	t.Log(met)
	if n := met["out to an External"]; n < packets/2000 {
		t.Errorf("only %d packets took a way out to an External", n)
	}
	for _, leads := range []policy.Lead{policy.ToPod, policy.ToOwnService, policy.ToSharedService, policy.ToOutside} {
		for _, allowed := range []bool{false, true} {
			if n := met[fmt.Sprint(leads, allowed)]; n < packets/2000 {
				t.Errorf("only %d packets had lead %d and were allowed=%t", n, leads, allowed)
			}
		}
	}
}
