package main

import (
	"net/netip"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestStatusShowsTheNodesThatAnswerAndWarnsOfTheRest(t *testing.T) {
	agent := (&clienttest.Agent{Name: "worker-1", State: &nodev1.StatusResponse{
		Epoch: 14, Mode: nodev1.Mode_MODE_ENFORCE, Version: "v1",
		Programs:  []*nodev1.Program{{Name: "pod_egress", VerifiedInstructions: 12345, Attachments: 1}},
		Maps:      []*nodev1.MapUse{{Name: "policy_ct_map", Entries: 131072, MaxEntries: 262144}},
		Losses:    []*nodev1.Loss{{Stage: nodev1.LossStage_LOSS_STAGE_KERNEL}, {Stage: nodev1.LossStage_LOSS_STAGE_QUEUE, Count: 9}},
		Problems:  []*nodev1.Problem{{Object: "Subnet/db", Message: "no NetworkACL\n\x1b[2J"}},
		Endpoints: []*nodev1.Endpoint{{Pod: "shop/web", Id: 1}, {Pod: "shop/new"}},
	}}).Start(t)
	line := "status --addr " + agent.Socket + " --addr " + agent.Socket + ".gone"

	runLine(t.Context(), line, nil).want(t, exitDone, `worker-1  epoch 14  enforce  2 Pods  agent v1
  programs     pod_egress      12,345 instructions, on 1 interface
  maps         policy_ct_map  131,072 of 262,144     50%
  other drops  not watched
  lost events  9 (queue)
  problems     ✗ Subnet/db: no NetworkACL \x1b[2J
               ! Pod/shop/new: has no hooks, so no policy applies to it
`, "warning: "+agent.Socket+".gone")
	runLine(t.Context(), line+" -o json", nil).want(t, exitDone, `{"node":"worker-1","epoch":14,"mode":"enforce",`, "warning")
	runLine(t.Context(), line+" -o yaml", nil).want(t, exitDone, "lost: 9\n", "warning")
}

func TestStatusInYAMLIsOneDocumentPerNode(t *testing.T) {
	r := runLine(t.Context(), "status -o yaml"+newStandIns(t, nil).flags, nil)
	documents := strings.Split(r.stdout, "---\n")
	if len(documents) != 3 || !strings.Contains(documents[2], "node: worker-2") {
		t.Errorf("got\n%s", r.stdout)
	}
}

func TestStatusOfChosenAddressesCallsNoOtherNodeAgentless(t *testing.T) {
	agent := (&clienttest.Agent{Name: "worker-1", State: &nodev1.StatusResponse{Nodes: []string{"worker-1", "worker-2"}}}).Start(t)
	if r := runLine(t.Context(), "status --addr "+agent.Socket, nil); r.status != exitDone || strings.Contains(r.stdout+r.stderr, "worker-2") {
		t.Errorf("got %+v", r)
	}
}

func TestAnswersWarnThatAuditDoesNotLiftAnotherEngine(t *testing.T) {
	pod := func(name policy.PodName, addr string) *policy.Pod {
		return &policy.Pod{Name: name, Node: "worker-1", Addresses: []netip.Addr{netip.MustParseAddr(addr)}}
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy,
  metadata: {namespace: shop, name: deny, labels: {juneau.loutres.me/audit: "true"}}, spec: {podSelector: {}}}`))
	if err != nil {
		t.Fatal(err)
	}
	agent := (&clienttest.Agent{
		Name:    "worker-1",
		State:   &nodev1.StatusResponse{PolicyEngines: []*nodev1.PolicyEngine{{Name: "Calico", Evidence: "chain cali-FORWARD"}}},
		Objects: append(bundle.Model().Objects(), pod("shop/web", "10.0.0.1"), pod("shop/db", "10.0.0.2")),
	}).Start(t)
	const warning = "warning: Calico was found on worker-1, and may enforce NetworkPolicy and cluster policy too: audit and break glass do not lift it"
	for line, want := range map[string]ran{
		"status":                             {exitDone, "! Calico was found (chain cali-FORWARD), and may enforce NetworkPolicy and cluster policy too: audit", ""},
		"status -o json":                     {exitDone, `"policy_engines":[{"name":"Calico","evidence":"chain cali-FORWARD"}]`, ""},
		"explain shop/web shop/db --port 80": {exitDone, "Calico may drop it all the same", warning},
		"explain shop/web shop/db --port 80 -o json": {exitDone, `"policy_engines":["Calico"]`, warning},
		// The stand-in has no maps, which preview reads next.
		"preview --delete netpol/shop/deny": {exitFailed, "", warning},
	} {
		r := runLine(t.Context(), line+" --addr "+agent.Socket, nil)
		if r.status != want.status || !strings.Contains(r.stdout, want.stdout) || !strings.Contains(r.stderr, want.stderr) || strings.Contains(r.stdout, "delivered") {
			t.Errorf("%s: got %+v, want %+v", line, r, want)
		}
	}
}
