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

// replicas returns an agent with a Deployment of so many Pods, of which the first is not ready.
func replicas(t *testing.T, count int) *clienttest.Agent {
	agent := &clienttest.Agent{Name: "worker-1"}
	for i := range count {
		pod := &policy.Pod{
			Name: policy.PodName(fmt.Sprintf("shop/web-%03d", i)), Node: agent.Name, Workload: "Deployment/shop/web",
			Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 1, 0, byte(i)})},
		}
		if i == 0 {
			pod.State = policy.PodUnready
		}
		agent.Objects = append(agent.Objects, pod)
	}
	return agent.Start(t)
}

func TestLargeDeploymentTakesOneSlotAndShowsOnlyItsOwnPackets(t *testing.T) {
	agent := replicas(t, 200)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r := runLine(ctx, "trace deploy/web -n shop --observe-only --timeout 0 --addr "+agent.Socket, func(written string) {
		if strings.Contains(written, "shop/web-199") {
			interrupt()
		} else if strings.Contains(written, "armed") {
			for id, pod := range []string{"shop/stranger", "shop/web-199"} {
				p := jt.SYN(uint32(id))
				p.SrcPod, p.VpcId = pod, uint32(policy.DefaultVpcID)
				agent.Emit(p.Egress(1, jt.Drop(trace.SGDrop))...)
			}
		}
	})
	r.want(t, exitDone, "shop/web-199", "1 packet: 1 dropped")
	if traces := agent.Traces(); len(traces) != 1 {
		t.Errorf("the node was asked for %d traces", len(traces))
	}
}

func TestProbeFromAWorkloadTakesAReadyPod(t *testing.T) {
	const line = "trace deploy/web --to 192.0.2.1 -n shop --addr "
	runLine(t.Context(), line+replicas(t, 3).Socket, nil).want(t, exitFailed, "", "probing from shop/web-001 on worker-1, picked from 2 ready Pods of deploy/shop/web")
	runLine(t.Context(), line+replicas(t, 1).Socket, nil).want(t, exitFailed, "", "deploy/shop/web has no ready Pod")
}

func TestCompletionOffersWorkloads(t *testing.T) {
	socket := replicas(t, 2).Socket
	for line, want := range map[string]string{"trace dep": "deploy/shop/web,:4", "trace -n shop --to dep": "deploy/web,:4"} {
		if got := completions(t, append([]string{"--addr", socket}, strings.Fields(line)...)...); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}
