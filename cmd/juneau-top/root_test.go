package main

import (
	"context"
	"io"
	"strings"
	"testing"
)

// ran is what a command line left behind.
type ran struct {
	status         exitStatus
	stdout, stderr string
}

// lineWatcher calls back for each write, which is a line of stderr or a batch of stdout.
type lineWatcher func(string)

func (w lineWatcher) Write(p []byte) (int, error) {
	w(string(p))
	return len(p), nil
}

func runLine(ctx context.Context, line string, watch lineWatcher) ran {
	if watch == nil {
		watch = func(string) {}
	}
	var stdout, stderr strings.Builder
	root := newRootCommand()
	root.SetOut(io.MultiWriter(&stdout, watch))
	root.SetErr(io.MultiWriter(&stderr, watch))
	status := run(ctx, root, strings.Fields(line))
	return ran{status, stdout.String(), stderr.String()}
}

func (r ran) want(t *testing.T, status exitStatus, stdout, stderr string) {
	t.Helper()
	if r.status != status || !strings.Contains(r.stdout, stdout) || !strings.Contains(r.stderr, stderr) {
		t.Errorf("got status %d, stdout:\n%s\nstderr:\n%s\nwant status %d, %q and %q", r.status, r.stdout, r.stderr, status, stdout, stderr)
	}
}

func TestWrongUsageIsOneLineAndStatusTwo(t *testing.T) {
	for line, want := range map[string]string{
		"trce":                                             "did you mean trace?",
		"status --nope":                                    "unknown flag: --nope",
		"status extra":                                     "extra",
		"status -o csv":                                    "csv",
		"status --lab a --addr b":                          "pass only one",
		"status --addr 127.0.0.1:9":                        "pass --token-file",
		"status --lab a --context b":                       "--lab and --context belong to different targets",
		"status --token-file t":                            "go with --addr",
		"events --since yesterday":                         "use a duration",
		"events --filter verdikt=drop":                     "verdict",
		"trace":                                            "needs a source",
		"trace shop/web shop/db":                           "use 'trace pod NAMESPACE/NAME'",
		"trace pod a/b":                                    "needs a destination",
		"trace ip 10.0.0 --observe-only":                   "not an IP address",
		"trace pod a/b --to-pod a/c --proto tcp":           "needs --port",
		"trace pod a/b --to-pod a/c --proto tpc":           "unknown protocol",
		"trace pod a/b --to-pod a/c --port 65536":          "from 1 to 65535",
		"trace pod a/b --to-pod a/c --proto icmp --port 1": "icmp has no ports",
		"trace pod a/b --to-pod a/c --to-ip 10.0.0.1":      "--to-pod does not go with --to-ip",
		"trace --observe-only --ui -o json":                "--ui does not go with --output",
		"bpf dump policy_ct_map --limit -1":                "or 0 for all",
		"trace pod a/b --to-pod a/c --from-pod a/d":        "third end",
		"trace pod a/b --to-pod a/c --expect pass":         "use allow, drop or connect",
		"status --\x1b[2J":                                 `\x1b[2J`,
	} {
		r := runLine(t.Context(), line, nil)
		r.want(t, exitUsage, "", want)
		if r.stdout != "" || strings.Count(r.stderr, "\n") != 1 {
			t.Errorf("%s: printed %q and %q", line, r.stdout, r.stderr)
		}
	}
}

func TestUnreachableTargetIsStatusOne(t *testing.T) {
	runLine(t.Context(), "status --addr "+t.TempDir()+"/s", nil).want(t, exitFailed, "", "no agent listens on")
}
