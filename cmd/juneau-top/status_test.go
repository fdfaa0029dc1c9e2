package main

import (
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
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
