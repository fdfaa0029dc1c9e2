package main

import (
	"net/netip"
	"runtime"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestVersionShowsAgentsOnlyForANamedTarget(t *testing.T) {
	own := "juneau-top devel (" + runtime.Version() + ", " + runtime.GOOS + "/" + runtime.GOARCH + ")\n"
	if r := runLine(t.Context(), "version", nil); r != (ran{stdout: own}) {
		t.Errorf("got %+v, want only %q", r, own)
	}

	agent := (&clienttest.Agent{Name: "worker-1", Version: "v9\x1b"}).Start(t)
	line := "version --addr " + agent.Socket
	runLine(t.Context(), line, nil).want(t, exitDone, own+"NODE      AGENT\nworker-1  v9\\x1b\n", "")
	runLine(t.Context(), line+" -o json", nil).want(t, exitDone, `"agents":[{"node":"worker-1","version":"v9\u001b"}]`, "")
	runLine(t.Context(), line+".gone", nil).want(t, exitFailed, own, "no agent listens")
}

func TestExplainWarnsOfKindsThatOnlyANewerAgentKnows(t *testing.T) {
	foreign := &nodev1.Object{Namespace: "shop", Name: "deny-all"}
	foreign.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), nil))
	agent := (&clienttest.Agent{Name: "worker-1", Foreign: []*nodev1.Object{foreign}, Objects: []policy.Object{
		&policy.Pod{Name: "shop/web", Node: "worker-1", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}},
		&policy.Pod{Name: "shop/db", Node: "worker-1", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.3")}},
	}}).Start(t)
	runLine(t.Context(), "explain shop/web shop/db --proto tcp --port 80 --addr "+agent.Socket, nil).
		want(t, exitDone, "shop/db", "does not know, such as that of shop/deny-all")
}
