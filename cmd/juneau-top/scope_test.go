package main

import (
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestCommandThatCannotBeNarrowedSaysSo(t *testing.T) {
	for line, want := range map[string]string{
		"check -f x -n shop":     "check does not take -n or -l",
		"-l a=b preview -f x":    "preview does not take",
		"record x -n shop":       "narrow its replay",
		"bpf list -n shop":       "narrow 'bpf dump'",
		"describe vpc x -n shop": "a Vpc has no namespace",
		"events -n Shop|bank":    "is no namespace",
		"events --selector a(":   `selector "a("`,
	} {
		runLine(t.Context(), line, nil).want(t, exitUsage, "", want)
	}
}

func TestNamespaceAndSelectorNarrowCommands(t *testing.T) {
	a := &clienttest.Agent{Name: "worker-1", State: &nodev1.StatusResponse{}}
	for name, app := range map[string]string{"shop/web": "web", "shop/db": "db", "bank/db": "db"} {
		a.Put(&policy.Pod{Name: policy.PodName(name), Node: a.Name, Labels: map[string]string{"app": app}})
		a.State.Endpoints = append(a.State.Endpoints, &nodev1.Endpoint{Pod: name})
		a.Emit(&nodev1.Event{SrcPod: name})
	}
	target := " -o json --addr " + a.Start(t).Socket
	r := runLine(t.Context(), "events -n shop -l app=db"+target, nil)
	if r.want(t, exitDone, "shop/db", ""); strings.Count(r.stdout, "\n") != 1 {
		t.Errorf("got more than one event:\n%s", r.stdout)
	}
	runLine(t.Context(), "status -l app=db"+target, nil).want(t, exitDone, `"pods":2`, "")
	runLine(t.Context(), "events -n shpo"+target, nil).want(t, exitDone, "", "no Pod is in the scope shpo")
	runLine(t.Context(), "events --filter ns=shop,bank"+target, nil).want(t, exitDone, "", "write ns=A|B")
}

func TestNamespaceThatChangesNothingIsWarnedOf(t *testing.T) {
	for _, line := range []string{"describe pod shop/db", "explain shop/web shop/db --port 22"} {
		line += " -f ../../internal/lab/demo/shop.yaml -n "
		runLine(t.Context(), line+"ops", nil).want(t, exitDone, "shop/db", "-n ops has no effect")
		if r := runLine(t.Context(), line+"shop", nil); r.stderr != "" {
			t.Errorf("%sshop: %s", line, r.stderr)
		}
	}
}

func TestNamespaceNarrowsTheEndThatATraceLeavesOut(t *testing.T) {
	rest := " --observe-only --timeout 1ms --addr " + replicas(t, 2).Socket
	for line, want := range map[string]string{
		"trace --to 192.0.2.1 -n shop":          "any Pod in shop → 192.0.2.1",
		"trace 192.0.2.1 -n shop":               "192.0.2.1 → any Pod in shop",
		"trace --to deploy/web -n shop":         "any → deploy/shop/web",
		"trace 192.0.2.1 --to 10.1.0.1 -n bank": "-n bank has no effect",
	} {
		runLine(t.Context(), line+rest, nil).want(t, exitDone, "", want)
	}
}
