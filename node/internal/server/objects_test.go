//go:build linux

package server

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

func TestClientsAreToldOfStatementsHitsAndOfAllowListsWithoutRoom(t *testing.T) {
	statement := func(number int) policy.Statement {
		port := policy.Port{Protocol: policy.TCP, From: uint16(1000 + number), To: uint16(1000 + number)}
		return policy.Statement{
			Resources: []*policy.PodSelector{{Namespaces: labels.Everything(), Pods: labels.Everything()}},
			Rules:     []policy.Rule{{Number: number, Ports: []policy.Port{port}}},
		}
	}
	node := rig.New(t, "near", rig.Options{MapEntries: map[string]int{"policy_rule_map": 10}})
	pod := &policy.Pod{Name: "a/a", Node: "near", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
	node.Apply(pod,
		// Its first statement is for no Pod, so a statement's number is not its place in the set.
		&policy.AccessPolicy{Name: "db", Isolates: true, Statements: []policy.Statement{{}, statement(1), statement(2)}},
		&policy.AccessPolicy{Name: "tools", Statements: slices.Repeat([]policy.Statement{statement(0)}, 10)})
	node.Receive(pod.Name, rig.Packet{From: netip.MustParseAddrPort("10.9.0.9:40000"), To: netip.AddrPortFrom(pod.IPv4(), 1002), Protocol: policy.TCP, Flags: rig.SYN}.Frame())

	s := &Server{Datapath: node.Datapath, Enforcer: node.Enforcer}
	reply, err := s.ListRuleHits(t.Context(), nil)
	if hits := reply.GetRules(); err != nil || len(hits) != 1 || hits[0].GetObject() != "AccessControlPolicy/db" || hits[0].GetRule() != 2 || hits[0].GetHits() != 1 {
		t.Errorf("the hits are %v: %v", hits, err)
	}
	endpoints, err := s.endpoints(node.Enforcer.State())
	if err != nil {
		t.Fatal(err)
	}
	lightened := endpoints[0].GetLightened()
	if len(endpoints[0].GetUnfit()) > 0 || len(lightened) != 1 || lightened[0].GetEgress() || !strings.Contains(lightened[0].GetFault(), "no room in policy_rule_map") {
		t.Errorf("got %v", endpoints[0])
	}
}
