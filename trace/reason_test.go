package trace_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
)

// cEnum reads an enum out of the compiled programs, without its names' prefix.
func cEnum(t *testing.T, name, prefix string) map[string]uint64 {
	t.Helper()
	spec, err := ebpf.LoadCollectionSpec("../bpf/datapath_bpfel.o")
	if err != nil {
		t.Fatal(err)
	}
	var enum *btf.Enum
	if err := spec.Types.TypeByName(name, &enum); err != nil {
		t.Fatal(err)
	}
	values := map[string]uint64{}
	for _, v := range enum.Values {
		values[strings.ToLower(strings.TrimPrefix(v.Name, prefix))] = v.Value
	}
	return values
}

func TestReasonsAreThoseOfThePrograms(t *testing.T) {
	abbreviate := strings.NewReplacer("conntrack_", "ct_", "fragment_", "frag_", "source_address_", "source_", "napt_", "port_", "icmp_error_", "icmp_")
	got := map[string]uint64{}
	for _, r := range trace.Reasons() {
		got[abbreviate.Replace(r.Name())] = uint64(r)
	}
	if want := cEnum(t, "reason", "REASON_"); !maps.Equal(got, want) {
		t.Errorf("Go has %v\nC has  %v", got, want)
	}
	if !slices.IsSorted(trace.Reasons()) {
		t.Error("the reasons are not sorted, which their lookup relies on")
	}
}

func TestEnumsOfTheAPIAreThoseOfThePrograms(t *testing.T) {
	sameEnum(t, cEnum(t, "policy_hook", "POLICY_HOOK_"), nodev1.Hook_name, trace.HookName)
	sameEnum(t, cEnum(t, "verdict", "VERDICT_"), nodev1.Verdict_name, trace.VerdictName)
	sameEnum(t, cEnum(t, "flow_direction", "FLOW_"), nodev1.Direction_name, trace.DirectionName)
}

func sameEnum[E ~int32](t *testing.T, c map[string]uint64, proto map[int32]string, name func(E) string) {
	t.Helper()
	if len(c) != len(proto)-1 {
		t.Errorf("C has %v, and the API %v", c, proto)
	}
	for want, n := range c {
		if got := name(E(n)); got != want || !strings.HasSuffix(proto[int32(n)], "_"+strings.ToUpper(want)) {
			t.Errorf("%d is %s in C, %s in Go and %s in the API", n, want, got, proto[int32(n)])
		}
	}
}

func TestValuesOfANewerAgentShowAsNumbers(t *testing.T) {
	got := []string{trace.Reason(799).String(), trace.Reason(799).Name(), trace.HookName(9), trace.StageName(-1), trace.VerdictName(0)}
	if want := []string{"reason 799", "799", "9", "-1", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
