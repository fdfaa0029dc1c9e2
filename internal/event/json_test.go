package event_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"

	"sigs.k8s.io/yaml"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace"
)

func deniedSYN() *nodev1.Event {
	return &nodev1.Event{
		Time: time.Date(2026, 3, 1, 12, 0, 5, 31_000, time.UTC).UnixNano(),
		Hook: nodev1.Hook_HOOK_POD_INGRESS, Reason: uint32(trace.ACLDrop), Verdict: nodev1.Verdict_VERDICT_DROP,
		Direction: nodev1.Direction_DIRECTION_REQUEST, Epoch: 14, VpcId: 2, EtherType: 0x0800, Proto: 6,
		Saddr: []byte{10, 0, 1, 5}, Daddr: []byte{10, 0, 2, 7}, Sport: 40000, Dport: 5432, IpId: 9, TcpSeq: 77, TcpFlags: 0xc2,
		Length: 74, SrcPod: "shop/batch", DstPod: "shop/db", Policy: "NetworkACL/db", Rule: "100",
		RuleText: `{action: deny, description: "a, b"}`, Visit: 3, Cause: nodev1.EventCause_EVENT_CAUSE_RULE,
	}
}

func TestEventIsOneFlatObject(t *testing.T) {
	const want = `{"time":"2026-03-01T12:00:05.000031000Z","node":"worker-2","hook":"pod_ingress","reason":301,` +
		`"label":"acl drop","verdict":"drop","direction":"request","proto":"tcp","saddr":"10.0.1.5","sport":40000,` +
		`"daddr":"10.0.2.7","dport":5432,"src_pod":"shop/batch","dst_pod":"shop/db","epoch":14,"policy":"NetworkACL/db",` +
		`"rule":"100","cause":"rule","rule_text":"{action: deny, description: \"a, b\"}","vpc_id":2,"length":74,"ip_id":9,"tcp_seq":77,` +
		`"tcp_flags":"SYN,ECE,CWR","visit":3}`
	if got := string(event.AppendEvent(nil, "worker-2", deniedSYN())); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOnlyHeadersThatThePacketHasArePrinted(t *testing.T) {
	ip := []byte{10, 0, 0, 1}
	for _, test := range []struct {
		event      *nodev1.Event
		has, lacks string
	}{
		{&nodev1.Event{EtherType: 0x86dd}, `"proto":"ipv6","saddr":""`, "ip_id"},
		{&nodev1.Event{EtherType: 0x0842}, `"proto":"0x0842"`, "ip_id"},
		{&nodev1.Event{Saddr: ip, Proto: 1, IcmpType: 8}, `"icmp_type":8,"icmp_code":0`, "tcp_seq"},
		{&nodev1.Event{Saddr: ip, Proto: 6, FragmentOffset: 1480}, `"fragment_offset":1480,"more_fragments":false`, "tcp_seq"},
		{&nodev1.Event{Saddr: ip, Proto: 253, Reason: 799}, `"label":"reason 799"`, "fragment_offset"},
	} {
		got := string(event.AppendEvent(nil, "n", test.event))
		if !strings.Contains(got, test.has) || strings.Contains(got, test.lacks) {
			t.Errorf("%s: want %s and no %s", got, test.has, test.lacks)
		}
	}
}

func TestLossIsOneFlatObject(t *testing.T) {
	loss := &nodev1.Loss{Stage: nodev1.LossStage_LOSS_STAGE_RATE_LIMIT, Count: 12}
	if got, want := string(event.AppendLoss(nil, "a", loss)), `{"node":"a","lost":12,"stage":"rate_limit"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	got := string(event.AppendLossYAML([]byte("# kept\n"), "a", loss))
	if want := "# kept\n---\nnode: \"a\"\nlost: 12\nstage: \"rate_limit\"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, s := range []string{"", "é日本😀", "\x1b[2J\x7f\u009b\u202e\n", `",\":`, `\`, "\xff", "\U000e0001"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, note string) {
		e := deniedSYN()
		e.Note = note
		line := event.AppendEvent(nil, "n", e)
		if strings.ContainsFunc(string(line), func(r rune) bool { return r <= 0xffff && !unicode.IsGraphic(r) }) {
			t.Fatalf("unprintable character in %q", line)
		}
		var fromJSON, fromYAML map[string]any
		if err := json.Unmarshal(line, &fromJSON); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		want := string([]rune(note))
		if got, _ := fromJSON["note"].(string); got != want {
			t.Errorf("note is %q, want %q", got, want)
		}
		document := event.AppendEventYAML(nil, "n", e)
		if err := yaml.Unmarshal(document, &fromYAML); err != nil || !reflect.DeepEqual(fromJSON, fromYAML) {
			t.Errorf("YAML differs from JSON (%v):\n%s\n%s", err, document, line)
		}
	})
}

func TestEncodingAllocatesNothing(t *testing.T) {
	e, b := deniedSYN(), make([]byte, 0, 4096)
	if n := testing.AllocsPerRun(100, func() { event.AppendEventYAML(event.AppendEvent(b, "n", e), "n", e) }); n != 0 {
		t.Errorf("%v allocations per event", n)
	}
}

func BenchmarkAppendEvent(b *testing.B) {
	e := deniedSYN()
	var line []byte
	b.ReportAllocs()
	for b.Loop() {
		line = event.AppendEvent(line[:0], "worker-2", e)
	}
}
