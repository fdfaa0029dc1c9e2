package event_test

import (
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace"
)

func rows() map[string]*event.Row {
	a, b := []byte{10, 0, 1, 5}, []byte{10, 0, 2, 7}
	events := map[string]*nodev1.Event{
		"syn": {
			Hook: nodev1.Hook_HOOK_POD_INGRESS, Reason: uint32(trace.SGDrop), Verdict: nodev1.Verdict_VERDICT_DROP,
			Direction: nodev1.Direction_DIRECTION_REQUEST, Epoch: 7, Proto: 6, Saddr: a, Daddr: b, Sport: 40000, Dport: 5432,
			TcpFlags: 2, SrcPod: "shop/batch", DstPod: "data/db", Policy: "SecurityGroup/db,SecurityGroup/base",
		},
		"ping": {
			Hook: nodev1.Hook_HOOK_POD_EGRESS, Reason: uint32(trace.ConntrackInstall), Verdict: nodev1.Verdict_VERDICT_PASS,
			Epoch: 6, Proto: 1, Saddr: b, Daddr: a, Sport: 5432, Dport: 5432, IcmpType: 8, Policy: "NetworkACL/main", Rule: "100",
		},
		"ipv6": {
			Hook: nodev1.Hook_HOOK_POD_EGRESS, Reason: uint32(trace.NotIPv4Drop), Verdict: nodev1.Verdict_VERDICT_DROP,
			Epoch: 7, EtherType: 0x86dd, SrcPod: "shop/web",
		},
	}
	all := map[string]*event.Row{}
	for name, e := range events {
		all[name] = &event.Row{Event: e, Node: "worker-1", Epoch: 7}
	}
	return all
}

func TestFiltersSelectEvents(t *testing.T) {
	for expr, want := range map[string]string{
		"node=worker-1":                "syn ping ipv6",
		"node=worker-2":                "",
		"hook=POLICY_HOOK_POD_INGRESS": "syn",
		"hook=pod_ingress":             "syn",
		"hook=ingress":                 "syn",
		"hook=2":                       "syn",
		"verdict=drop":                 "syn ipv6",
		"reason=303|305":               "syn ipv6",
		"reason=not_ipv4":              "ipv6",
		`label="sg drop"`:              "syn",
		"direction=request":            "syn",
		"proto=icmp":                   "ping",
		"proto=0":                      "",
		"port=5432":                    "syn",
		"saddr=10.0.1.0/24":            "syn",
		"ip=10.0.1.5":                  "syn ping",
		"ns=shop":                      "syn ipv6",
		"pod=data/db":                  "syn",
		"epoch<current":                "ping",
		"policy=SecurityGroup/base":    "syn",
		"rule=100":                     "ping",
		"tcp_flags=syn":                "syn",
		"icmp_type=8":                  "ping",
		"icmp_type=0":                  "",
		"batch":                        "syn",
		"install":                      "ping",
	} {
		f, err := event.ParseFilter(expr)
		if err != nil {
			t.Errorf("%s: %v", expr, err)
			continue
		}
		for name, row := range rows() {
			if got := f.Match(row); got != strings.Contains(want, name) {
				t.Errorf("%s on %s: match is %v", expr, name, got)
			}
		}
	}
}

func TestUnknownValueListsTheValidOnes(t *testing.T) {
	_, err := event.ParseFilter("verdict=denied")
	if err == nil || !strings.Contains(err.Error(), "drop") || !strings.Contains(err.Error(), "audit") {
		t.Errorf("got %v, want a list of verdicts", err)
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	f, err := event.ParseFilter("verdict=drop ip=10.0.0.0/8 no-such-word")
	if err != nil {
		t.Fatal(err)
	}
	row := rows()["syn"]
	if n := testing.AllocsPerRun(100, func() { f.Match(row) }); n != 0 {
		t.Errorf("%v allocations per match", n)
	}
}
