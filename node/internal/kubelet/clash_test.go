//go:build linux

package kubelet

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

func TestProbesGoOnlyToTheOnePodThatTheyCanMean(t *testing.T) {
	addr := netip.MustParseAddr("10.0.1.2")
	pod := func(name policy.PodName, node, subnet string, port uint16) *policy.Pod {
		return &policy.Pod{Name: name, Node: node, Subnet: subnet, Addresses: []netip.Addr{addr}, ProbePorts: []uint16{port}}
	}
	lease := func(index int) netip.Addr { return netip.AddrFrom4([4]byte{10, 244, 0, byte(index)}) }
	to := func(index int) hop { return hop{firstTable + index, index, lease(index)} }
	for name, c := range map[string]struct {
		other policy.Object
		// started gives the other a veth on this node.
		started bool
		want    map[uint16]hop
		clashes bool
	}{
		"another Vpc's Pod, same port":   {pod("b/b", "here", "blue", 80), true, map[uint16]hop{80: {}}, true},
		"another Vpc's Pod, other port":  {pod("b/b", "here", "blue", 81), true, map[uint16]hop{80: to(1), 81: to(2)}, false},
		"another Vpc's Pod, not started": {pod("b/b", "here", "blue", 80), false, map[uint16]hop{80: to(1)}, false},
		"another Vpc's Pod, other node":  {pod("b/b", "there", "blue", 80), false, map[uint16]hop{80: to(1)}, false},
		"a cluster Pod":                  {pod("b/b", "there", "", 80), false, map[uint16]hop{}, true},
		"a cluster Pod that is probed":   {pod("b/b", "here", "", 80), true, map[uint16]hop{}, true},
		"a node":                         {&policy.Node{Name: "there", Addresses: []netip.Addr{addr}}, false, map[uint16]hop{}, true},
		"a Service":                      {&policy.Service{Namespace: "b", Name: "b", ClusterIPs: []netip.Addr{addr}}, false, map[uint16]hop{}, true},
	} {
		t.Run(name, func(t *testing.T) {
			m, first := policy.NewModel(), pod("a/a", "here", "red", 80)
			for i, vpc := range []string{"red", "blue"} {
				m.Put(&policy.Vpc{Name: vpc, ID: policy.VpcID(7 + i)})
				m.Put(&policy.Subnet{Name: vpc, Vpc: vpc, CIDR: netip.MustParsePrefix("10.0.1.0/24")})
			}
			m.Put(first)
			m.Put(c.other)
			state := &enforce.State{}
			start := func(pod *policy.Pod, index int) {
				state.Endpoints = append(state.Endpoints, &enforce.Endpoint{Name: pod.Name, Pod: pod, Link: veth.Link{Index: index, Device: index, Leased: lease(index)}})
			}
			start(first, 1)
			other, _ := c.other.(*policy.Pod)
			if c.started {
				start(other, 2)
			} else if other != nil && other.Node == "here" {
				state.Waiting = append(state.Waiting, other)
			}

			census, got := newCensus(m, state), map[uint16]hop{}
			for at, h := range census.paths() {
				got[at.Port()] = h
			}
			if !maps.Equal(got, c.want) {
				t.Errorf("the paths by port are %v, want %v", got, c.want)
			}
			if found := census.clashOf(first); (found != nil) != c.clashes {
				t.Errorf("the clash is %v", found)
			}
			for _, waiting := range state.Waiting {
				if census.clashOf(waiting) == nil {
					t.Errorf("%s is not told of its clash", waiting.Name)
				}
				for _, consumer := range []string{"", "red", "blue"} {
					for i, vpc := range []string{"red", "blue"} {
						m.Put(&policy.Vpc{Name: vpc, ID: policy.VpcID(7 + i), Services: vpc == consumer})
					}
					if found := census.obstacle(waiting); (found != nil) != (consumer != "") {
						t.Errorf("with Services in Vpc %q, %s waits for %v", consumer, waiting.Name, found)
					}
				}
			}
		})
	}
}
