//go:build linux

package compat

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// The release wrote these while it ran testdata/cluster.yaml. With -freeze each
// test reads what an earlier one wrote, so those here and the lab's run in order.
const (
	recording = "testdata/recording.jrec"
	flowLog   = "testdata/flows.jsonl"
)

// suggestions holds the arguments of suggest, by the file that the release wrote for them.
var suggestions = map[string]string{
	"testdata/from-recording.yaml": "--pod shop/db --kind SecurityGroup --include-drops --recording " + recording,
	"testdata/from-flow-log.yaml":  "--namespace ops --audit -f testdata/cluster.yaml --flow-log " + flowLog,
}

func suggest(t *testing.T, args string) string {
	t.Helper()
	cmd := program(t, "juneau-top", strings.Fields("suggest "+args)...)
	cmd.Env = []string{"TZ=UTC"}
	return output(t, cmd)
}

// The comments of a suggestion count its flows and name any damage, so an equal one has read the whole file.
func TestReleasedRecordingAndFlowLogGiveTheSameSuggestions(t *testing.T) {
	for file, args := range suggestions {
		if got := suggest(t, args); *freeze {
			write(t, file, got)
		} else if want := read(t, file); got != want {
			t.Errorf("suggest %s wrote\n%s\nand the release wrote\n%s", args, got, want)
		}
	}
}

func TestReleasedManifestsGiveTheSameAnswers(t *testing.T) {
	const cluster = " -f testdata/cluster.yaml"
	var s surface
	for _, command := range []string{
		"check" + cluster,
		"explain shop/web shop/db --port 5432" + cluster,
		"explain shop/web shop/db --port 22" + cluster,
		"explain shop/web shop/db --port 5433" + cluster,
		"explain shop/web shop/legacy --port 80" + cluster,
		"explain ops/metrics ops/dns --proto udp --port 53" + cluster,
		"explain ops/collector svc/ops/mixed --port 9090" + cluster,
		"explain ops/collector svc/ops/empty --port 80" + cluster,
		"matrix --port 5432" + cluster,
		"matrix --proto udp --port 53" + cluster,
		"preview --base testdata/cluster.yaml -f testdata/change.yaml",
		"preview --base testdata/cluster.yaml -f testdata/from-recording.yaml",
		"preview --base testdata/cluster.yaml -f testdata/from-flow-log.yaml",
	} {
		cmd := program(t, "juneau-top", strings.Fields(command+" -o json")...)
		stdout, err := cmd.Output()
		if cmd.ProcessState == nil {
			t.Fatal(err)
		}
		command = strings.ReplaceAll(strings.TrimSuffix(command, cluster), "testdata/", "")
		s.add("%s: exit status %d", command, cmd.ProcessState.ExitCode())
		for _, field := range leaves(t, string(stdout)) {
			// Sentences for people may be reworded.
			if field.value == nil || slices.Contains([]string{".message", ".reason", ".closest", ".audit"}, path.Ext(field.path)) {
				s.add("%s: %s is a %s", command, field.path, field.kind)
			} else {
				s.add("%s: %s = %#v", command, field.path, field.value)
			}
		}
	}
	s.keeps(t, "answers.txt")
}
