package main

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

func TestFlowsFitEightyColumnsAndNarrow(t *testing.T) {
	s := newStandIns(t, nil)
	runLine(t.Context(), "flows"+s.flags, nil).want(t, exitFailed, "", "the agent lacks the call ListFlows")

	end := func(namespace, app string) *nodev1.FlowEnd {
		return &nodev1.FlowEnd{Pod: namespace + "/" + app + "-696b7c8d9f-x2k4q", Workload: "Deployment/" + namespace + "/" + app}
	}
	web, api, agent := end("storefront-production", "storefront-web-frontend"), end("storefront-production", "storefront-checkout-api"), end("ops", "agent")
	const client = nodev1.FlowRole_FLOW_ROLE_CLIENT
	s.near.SetFlows(&nodev1.FlowReport{Until: int64(time.Minute), Flows: []*nodev1.Flow{
		{Role: client, Src: agent, Dst: &nodev1.FlowEnd{Name: "example.com\x1b[2J"}, Proto: 6, Dport: 443, Counts: &nodev1.FlowCounts{Opened: 120_000}},
		{Role: client, Src: web, Dst: api, Proto: 6, Dport: 18080, Counts: &nodev1.FlowCounts{Opened: 90, Unanswered: 12, Refused: 1, SentBytes: 1_234_567}},
		{Role: client, Src: agent, Overflow: true, Counts: &nodev1.FlowCounts{Opened: 7}},
	}})
	r := runLine(t.Context(), "flows"+s.flags, nil)
	r.want(t, exitDone, "120k", "(others) sums 7 flows")
	lines := strings.Split(r.stdout, "\n")
	for _, line := range lines {
		if utf8.RuneCountInString(line) > 80 || strings.Contains(line, "\x1b") {
			t.Errorf("too wide, or unsafe: %q", line)
		}
	}
	if worst := lines[1]; !strings.Contains(worst, "frontend") || !strings.Contains(worst, "api") || !strings.HasSuffix(worst, "12 unanswered+") {
		t.Errorf("the worst row is not first, or is unreadable:\n%s", r.stdout)
	}
	t.Log("\n" + r.stdout)

	for args, want := range map[string]string{
		"deploy/storefront-checkout-api": `"flows_per_second":1.5`,
		"-n storefront-production":       `"dst":"Deployment/storefront-production/storefront-checkout-api"`,
		"--filter dport=443":             `"src":"Deployment/ops/agent"`,
		"--filter failed>0 --pods":       `"src":"` + web.GetPod(),
	} {
		r := runLine(t.Context(), "flows -o json "+args+s.flags, nil)
		if r.want(t, exitDone, want, ""); strings.Count(r.stdout, "\n") != 1 {
			t.Errorf("%s: want one row, got\n%s", args, r.stdout)
		}
	}
	runLine(t.Context(), "flows -o yaml"+s.flags, nil).want(t, exitDone, "unanswered: 12", "")
	runLine(t.Context(), "flows -o dot"+s.flags, nil).want(t, exitDone, "1 refused, 12 unanswered", "")
	runLine(t.Context(), "flows ops/agnet"+s.flags, nil).want(t, exitFailed, "", "ops/agent")
	runLine(t.Context(), "flows --filter nope=1"+s.flags, nil).want(t, exitUsage, "", "nope")
}
