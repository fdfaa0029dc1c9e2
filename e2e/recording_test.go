//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

// replayed opens a file at its end, or returns nil if it has no header yet.
func replayed(t testing.TB, path string) *recording.Player {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	player, err := recording.Open(t.Context(), bytes.NewReader(data))
	if err != nil {
		return nil
	}
	player.Seek(player.Length())
	return player
}

// record starts a recording, and returns once the file has the objects, and each node's events, flows and maps.
// A --duration could end it before that. stop presses Ctrl-C, and returns the recording.
func (l *testLab) record(path string, args ...string) (stop func() *recording.Player) {
	t := l.t
	t.Helper()
	cmd, ctx := juneauTop(t, append([]string{"record", path, "--lab", l.Name()}, args...)...), t.Context()
	stderr, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.HasPrefix(line, "recording") {
		t.Fatalf("record said %q", line)
	}
	eventually(t, "the first snapshots in the file", func() bool {
		player := replayed(t, path)
		if player == nil {
			return false
		}
		_, err := player.Model(ctx)
		whole := err == nil && len(player.Flows(ctx, client.FlowQuery{}).Failures()) == 0
		for _, history := range player.History(ctx, client.EventQuery{}) {
			whole = whole && len(history.Value.GetEvents()) > 0
		}
		for _, list := range player.Maps(ctx) {
			whole = whole && list.Err == nil && !slices.ContainsFunc(list.Value, func(m *nodev1.Map) bool {
				return len(player.Dump(ctx, &nodev1.DumpMapRequest{Name: m.GetName()}).Failures()) > 0
			})
		}
		return whole
	})
	return func() *recording.Player {
		t.Helper()
		check(t, cmd.Process.Signal(os.Interrupt))
		check(t, cmd.Wait())
		return replayed(t, path)
	}
}

// steadyRows prints the cells of each row, except those that count time.
func steadyRows(t *testing.T, dumps client.Results[*maptable.Table]) (rows []string) {
	t.Helper()
	for _, dump := range dumps {
		check(t, dump.Err)
		for _, row := range dump.Value.Rows {
			var cells strings.Builder
			for i, column := range dump.Value.Columns {
				if column.Kind != filter.Duration {
					fmt.Fprintf(&cells, "%s=%s ", column.Name, row.Text(i))
				}
			}
			rows = append(rows, cells.String())
		}
	}
	slices.Sort(rows)
	return rows
}

func TestRecordingReplaysToTheSameRows(t *testing.T) {
	t.Parallel()
	l, ctx, path := startLab(t, pairsUnder(allowTCP80)), t.Context(), filepath.Join(t.TempDir(), "lab.jrec")
	for _, p := range pairs() {
		l.serve(p.b, 80)
		echoes(t, l.connect(p.a, p.b, 80))
	}
	sockets, err := lab.Sockets(l.Name())
	check(t, err)
	var routes []client.Route
	for node, socket := range sockets {
		routes = append(routes, client.SocketRoute(node, socket))
	}
	live, err := client.Connect(ctx, l.Name(), routes)
	check(t, err)
	defer live.Close()

	p := pairs()[0]
	stop := l.record(path, "--interval", "100ms", "--trace", p.a+","+p.b)
	holds := func(wanted func(events *nodev1.EventBatch, traced bool) bool) bool {
		data, err := os.ReadFile(path)
		check(t, err)
		if reader, err := recording.NewReader(bytes.NewReader(data)); err == nil {
			for r := range reader.Records() {
				if wanted(r.GetEvents().GetBatch(), r.GetEvents().GetTrace() > 0) {
					return true
				}
			}
		}
		return false
	}
	eventually(t, "a traced step in the file", func() bool {
		l.top("trace", "pod", p.a, "--to-pod", p.b, "--port", "81", "--expect", "drop")
		return holds(func(batch *nodev1.EventBatch, traced bool) bool { return traced && len(batch.GetEvents()) > 0 })
	})

	dumps := []*nodev1.DumpMapRequest{
		{Name: "policy_ct_map", Filters: []string{"port=80"}},
		{Name: "policy_ct_map", Filters: []string{"hook=ingress epoch=current dport=80 pod=" + p.a}},
		{Name: "policy_rule_map"},
		{Name: "ifindex_subnet"},
	}
	differs := func(player *recording.Player) string {
		// A dropped probe is reported as unanswered seconds later, which may be after the recording's end.
		for _, q := range []client.EventQuery{{Filters: []string{"reason!=unanswered"}}, {Filters: []string{"verdict=drop dport=81"}}} {
			got := player.History(ctx, q)
			for i, want := range live.History(ctx, q) {
				same := func(a, b *nodev1.Event) bool {
					a.Time = b.GetTime() // Each connection measures the node's clock anew.
					return proto.Equal(a, b)
				}
				if want.Err != nil || !slices.EqualFunc(got[i].Value.GetEvents(), want.Value.GetEvents(), same) {
					return fmt.Sprintf("events %v are %v, want %v", q.Filters, got[i], want)
				}
			}
		}
		for _, request := range dumps {
			if got, want := steadyRows(t, player.Dump(ctx, request)), steadyRows(t, live.Dump(ctx, request)); len(want) == 0 || !slices.Equal(got, want) {
				return fmt.Sprintf("%v is\n%q, want\n%q", request, got, want)
			}
		}
		return ""
	}
	eventually(t, "the last probe in the file", func() bool {
		drops := client.EventQuery{Filters: []string{"verdict=drop dport=81"}}
		return slices.EqualFunc(replayed(t, path).History(ctx, drops).Values(), live.History(ctx, drops).Values(), func(a, b *nodev1.EventBatch) bool {
			return len(a.GetEvents()) == len(b.GetEvents())
		})
	})
	player := stop()
	check(t, player.Flaw())
	if difference := differs(player); difference != "" {
		t.Error(difference)
	}
	if r := run(t, juneauTop(t, "record", path, "--lab", l.Name())); r.status != 1 || !strings.Contains(r.stderr, "--force") {
		t.Errorf("recording over the file ended with status %d and %q, want a refusal", r.status, r.stderr)
	}
	check(t, replayed(t, path).Flaw())

	// A recording with a duration ends by itself, and is whole.
	l.top("record", path, "--force", "--duration", "100ms")
	check(t, replayed(t, path).Flaw())
}
