package journey

import (
	"slices"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
)

func TestEachDeniedMachineIsFetchedOnce(t *testing.T) {
	closest := Closest{}
	for i, name := range []string{"external/legacy/a", "external/legacy/b", "external/legacy/a"} {
		names, fetch := closest.Ask(Outcome{Event: &nodev1.Event{
			SrcName: name, DstPod: "shop/db", Hook: nodev1.Hook_HOOK_POD_INGRESS,
			Reason: uint32(trace.NetpolDrop), Verdict: nodev1.Verdict_VERDICT_DROP, Policy: "NetworkPolicy/shop/db",
		}})
		if first := i < 2; fetch != first || slices.Contains(names, name) != first {
			t.Errorf("denial %d asks for %q: %t", i, names, fetch)
		}
	}
}
