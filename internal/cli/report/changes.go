package report

import (
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// changeLine is an edit for programs. Its time, node and epoch are those of the first node that saw it.
type changeLine struct {
	Time      time.Time         `json:"time"`
	Node      string            `json:"node"`
	Epoch     uint32            `json:"epoch"`
	Object    string            `json:"object"`
	Change    string            `json:"change"`
	Operation string            `json:"operation,omitempty"`
	Diff      string            `json:"diff,omitempty"`
	Manager   string            `json:"manager,omitempty"`
	Missed    bool              `json:"missed,omitempty"`
	Epochs    map[string]uint32 `json:"epochs"`
	Cluster   string            `json:"cluster,omitempty"`
}

func changeLineOf(e client.Edit) changeLine {
	change := e.GetChange()
	line := changeLine{
		Time: time.Unix(0, e.GetTime()).UTC(), Node: e.Nodes[0], Epoch: e.GetEpoch(), Object: change.GetObject(),
		Diff: change.GetDetail(), Manager: change.GetManager(), Missed: e.GetMissed(), Epochs: e.Epochs, Cluster: e.Cluster,
	}
	if op := change.GetOperation(); op != nodev1.Operation_OPERATION_UNSPECIFIED {
		line.Operation = strings.ToLower(strings.TrimPrefix(op.String(), "OPERATION_"))
	}
	if line.Change = cmp.Or(line.Operation, "new epoch"); e.GetCause() == nodev1.Cause_CAUSE_START && change == nil {
		line.Change = "agent started"
	}
	if line.Missed {
		line.Change += " earlier, while no agent ran"
	}
	if line.Diff != "" {
		line.Change += ": " + line.Diff
	}
	return line
}

// Changes writes edits: for people, as lines of JSON, or as a YAML list.
func Changes(w io.Writer, edits []client.Edit, format output.Format) error {
	lines := make([]changeLine, len(edits))
	for i, e := range edits {
		lines[i] = changeLineOf(e)
	}
	if format != output.Table {
		return output.WriteList(w, lines, format)
	}
	if len(edits) == 0 {
		return nil
	}
	header, rows, now := []string{"cluster", "time", "nodes", "epoch", "object", "manager", "change"}, make([][]string, len(edits)), time.Now()
	first := 1
	if slices.ContainsFunc(edits, func(e client.Edit) bool { return e.Cluster != edits[0].Cluster }) {
		first = 0
	}
	for i, line := range lines {
		nodes := line.Node
		if others := len(line.Epochs) - 1; others > 0 {
			nodes += " +" + strconv.Itoa(others)
		}
		epoch := strconv.FormatUint(uint64(line.Epoch), 10)
		rows[i] = []string{line.Cluster, history.Moment(line.Time, now), nodes, epoch, line.Object, line.Manager, line.Change}[first:]
	}
	return output.WriteTable(w, header[first:], rows)
}
