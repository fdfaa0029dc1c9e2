//go:build linux

package node_test

import (
	"net/netip"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

func TestEveryBackendResolvesAPortNameForItself(t *testing.T) {
	inStorefronts(t, func(t *testing.T, s storefront) {
		serve := func(portNames ...string) {
			slice := &policy.EndpointSlice{Namespace: "s", Name: "web-1", Service: "web", Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 8080}}}
			objects := []policy.Object{
				s.client, slice, s.service(),
				&policy.NetworkPolicy{Namespace: "s", Name: "out", Selector: labels.Everything(), Rules: [2]policy.Rules{
					policy.Egress: {Stated: true, List: []policy.Rule{{Ports: []policy.Port{{Protocol: policy.TCP, Name: "http"}}}}},
				}},
			}
			for i, name := range portNames {
				addr := s.at(10, 1, 0, byte(i))[0]
				slice.Ready = append(slice.Ready, addr)
				objects = append(objects, &policy.Pod{
					Name: policy.NewPodName("s", addr.String()), Node: remoteNode, Addresses: []netip.Addr{addr},
					Ports: []policy.NamedPort{{Name: name, Protocol: policy.TCP, Port: 8080}},
				})
			}
			s.Apply(objects...)
		}

		serve("http", "http")
		if s.send(1000, rig.SYN).Dropped {
			t.Fatal("a new flow is dropped, though every backend has the name")
		}
		serve("http", "admin")
		if !s.send(1001, rig.SYN).Dropped {
			t.Error("a new flow passes, though the second backend lacks the name")
		}
		serve("admin", "http")
		if s.send(1000, rig.ACK).Dropped {
			t.Error("the open flow is revoked, though the second backend has the name")
		}
	})
}

func TestOpenFlowOutlastsTheDrainOfItsLastBackend(t *testing.T) {
	inStorefronts(t, func(t *testing.T, s storefront) {
		backend, port := s.at(10, 1, 0, 1), []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}
		serve := func(ready, draining []netip.Addr) {
			s.Apply(s.client, s.service(),
				&policy.EndpointSlice{Namespace: "s", Name: "web-1", Service: "web", Ports: port, Ready: ready, Draining: draining},
				&policy.NetworkPolicy{Namespace: "s", Name: "out", Selector: labels.Everything(), Rules: [2]policy.Rules{
					policy.Egress: {Stated: true, List: []policy.Rule{{Peers: []policy.Peer{{CIDR: prefixIn(s.family, netip.MustParsePrefix("10.1.0.0/16"))}}}}},
				}})
		}
		serve(backend, nil)
		s.send(1000, rig.SYN)
		serve(nil, backend)
		if s.send(1000, rig.ACK).Dropped {
			t.Error("the flow is revoked while its backend drains")
		}
		serve(nil, nil)
		if !s.send(1000, rig.ACK).Dropped {
			t.Error("the flow outlasts its last backend")
		}
	})
}
