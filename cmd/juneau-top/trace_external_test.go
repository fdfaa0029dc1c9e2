package main

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// agentWithMachines returns an agent with the Pod shop/web-000, a machine that claims its address, and a hundred that have their own.
func agentWithMachines(t *testing.T) *clienttest.Agent {
	agent := replicas(t, 1)
	agent.Put(&policy.External{Namespace: "legacy", Name: "thief", Addresses: []netip.Addr{netip.MustParseAddr("10.1.0.0")}})
	for i := range 100 {
		agent.Put(&policy.External{Namespace: "legacy", Name: fmt.Sprint("vm-", i), Addresses: []netip.Addr{netip.AddrFrom4([4]byte{172, 20, 0, byte(i)})}})
	}
	return agent
}

func TestTraceFromAMachineWatchesItsPacketsAndCitesTheStatement(t *testing.T) {
	agent := agentWithMachines(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r := runLine(ctx, "trace external/legacy/vm-7 --timeout 0 --addr "+agent.Socket, func(written string) {
		if strings.Contains(written, "statement 2") {
			interrupt()
		} else if strings.Contains(written, "armed") {
			for id, name := range []string{"external/legacy/vm-8", "external/legacy/vm-7"} {
				p := jt.SYN(uint32(id))
				p.SrcPod, p.SrcName, p.VpcId = "", name, uint32(policy.DefaultVpcID)
				events := p.Ingress(1, jt.Pass(trace.NetpolPass))
				events[len(events)-1].Policy, events[len(events)-1].Rule = "AccessControlPolicy/billing", "2"
				agent.Emit(events...)
			}
		}
	})
	r.want(t, exitDone, "allowed by statement 2 of AccessControlPolicy billing", "no probe can be sent from external/legacy/vm-7")
	r.want(t, exitDone, "external/legacy/vm-7", "1 packet")
}

func TestTraceRefusesWhatAMachineCannotDo(t *testing.T) {
	target := " --addr " + agentWithMachines(t).Socket
	runLine(t.Context(), "trace external/legacy/vm-1 --to deploy/shop/web --expect connect"+target, nil).want(t, exitUsage, "", "runs no agent")
	runLine(t.Context(), "trace external/legacy/vm-1 --to external/legacy/vm-2"+target, nil).want(t, exitFailed, "", "neither is a Pod")
	runLine(t.Context(), "trace deploy/shop/web --to external/legacy/thief"+target, nil).want(t, exitFailed, "", "belongs to shop/web-000")
}

func TestCompletionOffersManyMachinesPartByPart(t *testing.T) {
	socket := agentWithMachines(t).Socket
	for typed, want := range map[string]string{"ex": "external/,:6", "external/": "external/legacy/,:6", "external/legacy/t": "external/legacy/thief,:4"} {
		if got := completions(t, "--addr", socket, "trace", typed); got != want {
			t.Errorf("%s: got %s, want %s", typed, got, want)
		}
	}
}

func TestNamespaceOfMachinesIsNoEmptyScope(t *testing.T) {
	if r := runLine(t.Context(), "events -n legacy --addr "+agentWithMachines(t).Socket, nil); r.status != exitDone || strings.Contains(r.stderr, "no Pod") {
		t.Errorf("got %+v", r)
	}
}
