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
		"check -f x -n shop":   "check does not take -n or -l",
		"-l a=b preview -f x":  "preview does not take",
		"record x -n shop":     "narrow its replay",
		"bpf list -n shop":     "narrow 'bpf dump'",
		"events -n Shop|bank":  "is no namespace",
		"events --selector a(": `selector "a("`,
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
