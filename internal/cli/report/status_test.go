package report

import (
	"fmt"
	"strings"
	"testing"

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
