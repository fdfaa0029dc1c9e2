package bpf

import (
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

func TestLimitsMatchThePolicyModel(t *testing.T) {
	if got := int(datapathLimitMAX_RULES); got != policy.MaxRules {
		t.Errorf("MAX_RULES = %d, want %d", got, policy.MaxRules)
	}
	if got := int(datapathLimitMAX_LAYER_SETS); got != policy.MaxGroups {
		t.Errorf("MAX_LAYER_SETS = %d, want %d", got, policy.MaxGroups)
	}
}

func TestOptionsSizeTheTables(t *testing.T) {
	kerneltest.Require(t)
	d, err := Load(Options{ConntrackEntries: 64, FragmentEntries: 32})
	if err != nil {
		t.Fatalf("%+v", err)
	}
	defer d.Close()
	if ct, frag := d.PolicyCtMap.MaxEntries(), d.Ipv4FragMap.MaxEntries(); ct != 64 || frag != 32 {
		t.Errorf("sizes are %d and %d, want 64 and 32", ct, frag)
	}
}

func TestEachHookVerifiesWithinTheBudget(t *testing.T) {
	kerneltest.Require(t)
	costs, err := Verify()
	if err != nil || len(costs) != len(Hooks()) {
		t.Fatalf("got %v, %v", costs, err)
	}
	for _, c := range costs {
		t.Logf("%s takes %d instructions", c.Program, c.Instructions)
		if c.Instructions == 0 || c.Instructions > InstructionBudget {
			t.Errorf("%s takes %d instructions", c.Program, c.Instructions)
		}
	}
}

func TestConntrackGrowsWithMemoryInSteps(t *testing.T) {
	const MiB, GiB = 1 << 20, 1 << 30
	for memory, want := range map[uint64]uint32{
		512 * MiB: 262_144, 16*GiB - 400*MiB: 262_144, 24 * GiB: 524_288, 32*GiB - 800*MiB: 524_288, 63 * GiB: 1_048_576, 4096 * GiB: 2_097_152,
	} {
		if got := ConntrackEntriesFor(memory); got != want {
			t.Errorf("%d MiB gets %d entries, want %d", memory/MiB, got, want)
		}
	}
}

func TestImpossibleLifetimeIsRefused(t *testing.T) {
	for _, d := range []time.Duration{-time.Hour, 9 * time.Second, 10500 * time.Millisecond, 9000 * time.Hour} {
		if _, err := Load(Options{Lifetimes: Lifetimes{HalfClosed: d}}); err == nil || !strings.Contains(err.Error(), "a lifetime of "+d.String()) {
			t.Errorf("%s: got %v", d, err)
		}
	}
}
