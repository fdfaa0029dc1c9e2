package bpf

import (
	"testing"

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
		if c.Instructions == 0 || c.Instructions > InstructionBudget {
			t.Errorf("%s takes %d instructions", c.Program, c.Instructions)
		}
	}
}
