package main

import (
	"net"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
)

// completions returns what a shell is offered for the last of words, and then the directive.
func completions(t *testing.T, words ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	root := newRootCommand()
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	if status := run(t.Context(), root, invokedAs(root, append([]string{"/bin/kubectl_complete-juneau"}, words...))); status != exitDone {
		t.Fatalf("%q: status %d: %s", words, status, &stderr)
	}
	return strings.ReplaceAll(strings.TrimSpace(stdout.String()), "\n", ",")
}

func TestCompletionOffersWhatTheTargetHas(t *testing.T) {
	agent := (&clienttest.Agent{Name: "worker-1", Pods: []*nodev1.Pod{
		{Name: "shop/db", Address: []byte{10, 0, 0, 5}},
		{Name: "shop/web", Address: []byte{10, 0, 0, 6}},
		{Name: "shop/$(x)\x1b[2J", Address: []byte{10, 0, 0, 7}},
	}}).Start(t)
	for line, want := range map[string]string{
		"trace ":                         "ip,pod,:4",
		"trace pod ":                     "shop/db,shop/web,:4",
		"trace pod shop/db ":             ":4",
		"trace --to-pod shop/w":          "shop/web,:4",
		"trace --to-ip 10.0.0.5":         "10.0.0.5,:4",
		"trace --proto u":                "udp,:4",
		"trace --port ":                  ":4",
		"trace --output-file ":           ":0",
		"trace -o ":                      "tree,json,yaml,:4",
		"status --node ":                 "worker-1,:4",
		"status --node worker-1,":        ":4",
		"events --filter verd":           "verdict=,:6",
		"events --filter verdict=d":      "verdict=drop,:4",
		"events --filter dst_pod=shop/d": "dst_pod=shop/db,:4",
	} {
		if got := completions(t, slices.Concat([]string{"--addr", agent.Socket}, strings.Split(line, " "))...); got != want {
			t.Errorf("%q offers %q, want %q", line, got, want)
		}
	}
}

func TestCompletionKeepsTheEarlierTermsOfAFilter(t *testing.T) {
	got := completions(t, "--addr", t.TempDir()+"/s", "events", "--filter", "'port=80 verdict=d")
	if want := "port=80 verdict=drop,:4"; got != want {
		t.Errorf("offers %q, want %q", got, want)
	}
}

func TestCompletionOffersNothingWhenNoAgentAnswers(t *testing.T) {
	dir := t.TempDir()
	mute, err := net.Listen("unix", dir+"/mute")
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	for _, socket := range []string{"/mute", "/absent"} {
		if got := completions(t, "--addr", dir+socket, "bpf", "dump", ""); got != ":4" {
			t.Errorf("%s: offers %q", socket, got)
		}
	}
}

func TestHelpOfThePluginSaysKubectlJuneau(t *testing.T) {
	var stdout strings.Builder
	root := newRootCommand()
	root.SetOut(&stdout)
	status := run(t.Context(), root, invokedAs(root, []string{"/bin/kubectl-juneau", "status", "--help"}))
	if status != exitDone || !strings.Contains(stdout.String(), "kubectl juneau status [flags]") {
		t.Errorf("help is:\n%s", &stdout)
	}
}
