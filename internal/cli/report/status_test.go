package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
)

func TestStatusNamesTheFirstNodesWithoutAgentAndAddsNoRow(t *testing.T) {
	var many []string
	for i := range 7000 {
		many = append(many, fmt.Sprint("n", i))
	}
	for _, c := range []struct {
		format output.Format
		nodes  []string
		end    string
	}{
		{output.Table, nil, "problems     none\n"},
		{output.Table, []string{"a\x1b"}, "✗ 1 node without an agent, where Juneau sees and enforces nothing: a\\x1b\n"},
		{output.Table, many, "n18, n19 and 6,980 more\n"},
		{output.JSON, []string{}, `"problems":[]}` + "\n"},
		{output.JSON, []string{"a"}, `"problems":[],"nodes_without_agent":{"count":1,"names":["a"]}}` + "\n"},
		{output.JSON, many, `"n18","n19"]}}` + "\n"},
	} {
		var out strings.Builder
		err := Status(&out, c.format, []*nodev1.StatusResponse{{Node: "worker-1"}}, c.nodes)
		if got := out.String(); err != nil || !strings.HasSuffix(got, c.end) || c.format == output.JSON && strings.Count(got, "\n") != 1 {
			t.Errorf("got %q, %v, want it to end with %q", got, err, c.end)
		}
	}
}

func TestStatusGivesTheAgeOfEachRemoteClusterByTheNodesClock(t *testing.T) {
	now := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	node := &nodev1.StatusResponse{Time: now.UnixNano(), RemoteClusters: []*nodev1.RemoteClusterState{
		{Name: "ahead", Pods: 1, Synced: now.Add(time.Minute).UnixNano()},
		{Name: "east", Pods: 1204, Synced: now.Add(-5 * time.Minute).UnixNano(), Stale: true, Fault: "refused"},
		{Name: "new", Stale: true},
	}}
	for format, want := range map[output.Format]string{
		output.Table: `
  clusters     ahead  1 Pod, synced 0s ago
               east   1,204 Pods, stale: synced 5m0s ago
               new    0 Pods, never synced, see problems
`,
		output.JSON: `"age_seconds":0,"stale":false},{"name":"east","pods":1204,"synced_at":"2026-01-02T02:59:05Z","age_seconds":300,"stale":true,"fault":"refused"},` +
			`{"name":"new","pods":0,"stale":true}]`,
	} {
		var out strings.Builder
		if err := Status(&out, format, []*nodev1.StatusResponse{node}, nil); err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("got %s, %v, want it to hold %s", &out, err, want)
		}
	}
}
