//go:build linux

package server

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

func TestStatusTellsOfTheInstallerTheNodesAndAnAddressThatCalicoRoutesTwice(t *testing.T) {
	addresses := []netip.Addr{netip.MustParseAddr("10.1.0.5")}
	vpc := &policy.Vpc{Name: "blue", ID: 2}
	overlay := &policy.Pod{Name: "a/overlay", Node: "near", Subnet: "s", Addresses: addresses}
	node := rig.New(t, "near", rig.Options{})
	node.Apply(&policy.Node{Name: "far"}, vpc, &policy.Subnet{Name: "s", Vpc: vpc.Name, CIDR: netip.MustParsePrefix("10.1.0.0/24")},
		&policy.Pod{Name: "a/plain", Node: "far", Addresses: addresses})
	s := &Server{Enforcer: node.Enforcer}
	ask := func(link string, listNodes bool) *nodev1.StatusResponse {
		reply := &nodev1.StatusResponse{}
		ep := &enforce.Endpoint{Name: overlay.Name, Pod: overlay, Link: veth.Link{Name: link, Sandbox: veth.Sandbox{Vpc: vpc.ID}}}
		node.Do(func() error {
			s.addNeighbours(reply, &enforce.State{Endpoints: []*enforce.Endpoint{ep}}, listNodes)
			return nil
		})
		return reply
	}
	wantProblem := func(reply *nodev1.StatusResponse, object, words string, warning bool) {
		t.Helper()
		if got := reply.GetProblems(); len(got) != 1 || got[0].GetObject() != object || !strings.Contains(got[0].GetMessage(), words) || got[0].GetWarning() != warning {
			t.Errorf("the problems are %v, want one of %s with %q", got, object, words)
		}
	}

	if reply := ask("veth1", false); len(reply.GetProblems())+len(reply.GetNodes()) > 0 {
		t.Errorf("got %v, want no problem and no node", reply)
	}
	if nodes := ask("veth1", true).GetNodes(); !slices.Contains(nodes, "far") {
		t.Errorf("the nodes are %v, want far among them", nodes)
	}
	wantProblem(ask("cali1", false), "Pod/a/overlay", "also that of Pod/a/plain", false)
	if err := s.Installer.Report("the folder is read-only", time.Now()); err != nil {
		t.Fatal(err)
	}
	wantProblem(ask("veth1", false), "juneau-cni", "the folder is read-only", true)
}
