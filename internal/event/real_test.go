package event_test

import (
	"bytes"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
)

func TestRealPeerSurvivesAFlowLogAndCanBeFiltered(t *testing.T) {
	e := deniedSYN()
	e.RealKind, e.RealAddr, e.RealPort = nodev1.RealKind_REAL_KIND_MASQUERADED, []byte{203, 0, 113, 9}, 4000
	var read *nodev1.Event
	if _, err := event.ReadLog(bytes.NewReader(event.AppendEvent(nil, "a", e)), func(_ string, e *nodev1.Event) { read = e }); err != nil {
		t.Fatal(err)
	}
	if got := flow.Of(read).From.Socket(); got != "203.0.113.9:4000" {
		t.Errorf("the source is %s", got)
	}
	for _, expr := range []string{"real_kind=masqueraded", "real_addr=203.0.113.0/24", "ip=203.0.113.9", "real_port=4000"} {
		f, err := event.ParseFilter(expr)
		if err != nil || !f.Match(&event.Row{Event: read}) || f.Match(&event.Row{Event: deniedSYN()}) {
			t.Errorf("%s does not tell the masqueraded packet from the other: %v", expr, err)
		}
	}
}

func TestICMPErrorBehindAServiceIsNotBlamedOnItsAddress(t *testing.T) {
	service := []byte{10, 96, 0, 19}
	e := &nodev1.Event{
		Reason: 722, Cause: nodev1.EventCause_EVENT_CAUSE_UNREACHABLE, Direction: nodev1.Direction_DIRECTION_REPLY, Service: "shop/api",
		Proto: 1, IcmpType: 3, Saddr: service, Daddr: []byte{10, 244, 1, 2}, QuotedDaddr: service, QuotedProto: 6, QuotedDport: 80,
	}
	if got := event.FaultSentence("worker-1", e); !strings.HasPrefix(got, "Refused: a host whose address NAT hides cannot reach Service shop/api tcp/80") {
		t.Error(got)
	}
}
