//go:build linux

package enforce

import (
	"testing"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

func TestCountersOfManyPodsCanBeAddedInABurst(t *testing.T) {
	kerneltest.Require(t)
	dp, err := bpf.Load(bpf.Options{ConntrackEntries: 16})
	if err != nil {
		t.Fatal(err)
	}
	defer dp.Close()
	s := &round{Enforcer: &Enforcer{cfg: Config{Datapath: dp}}}
	for id := range dp.CounterMap.MaxEntries() {
		if err := s.addCounters(bpf.CounterKey{Endpoint: id}); err != nil {
			t.Fatalf("endpoint %d: %v", id, err)
		}
	}
}
