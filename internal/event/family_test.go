package event_test

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// errorAbout returns an ICMP error from one address, about a datagram to another.
func errorAbout(from, target string, icmpType, code uint32) *nodev1.Event {
	sender := netip.MustParseAddr(from)
	client, etherType := netip.MustParseAddr("10.0.1.5"), uint32(event.EtherTypeIPv4)
	if sender.Is6() {
		client, etherType = netip.MustParseAddr("fd00:1::5"), event.EtherTypeIPv6
	}
	e := &nodev1.Event{
		Time: 1, Hook: nodev1.Hook_HOOK_POD_INGRESS, Reason: uint32(trace.Refused), Verdict: nodev1.Verdict_VERDICT_PASS, Direction: nodev1.Direction_DIRECTION_REPLY,
		EtherType: etherType, Proto: uint32(policy.FamilyOf(sender).ICMP()), Saddr: sender.AsSlice(), Daddr: client.AsSlice(), IcmpType: icmpType, IcmpCode: code,
		QuotedProto: uint32(policy.UDP), QuotedDaddr: netip.MustParseAddr(target).AsSlice(), QuotedSport: 40000, QuotedDport: 53,
	}
	e.Cause = event.ICMPErrorOf(e).Cause()
	return e
}

func TestICMPErrorIsReadByTheNumbersOfItsFamily(t *testing.T) {
	const router, server, router6, server6 = "10.0.0.1", "10.0.2.7", "fd00::1", "fd00:2::7"
	for _, c := range []struct {
		event        *nodev1.Event
		cause, words string
	}{
		{errorAbout(router, server, 3, 1), "unreachable", "with ICMP 'host unreachable'"},
		{errorAbout(router, server, 3, 4), "too_big", "Too big for 10.0.0.1"},
		{errorAbout(router, server, 3, 7), "unreachable", "'code 7'"},
		{errorAbout(router, server, 11, 0), "ttl_exceeded", "the TTL ran out"},
		{errorAbout(server, server, 3, 3), "not_listening", "the port is closed"},
		{errorAbout(router6, server6, 1, 0), "unreachable", "with ICMPv6 'no route'"},
		{errorAbout(router6, server6, 1, 1), "rejected", "with ICMPv6 'administratively prohibited'"},
		{errorAbout(router6, server6, 1, 3), "unreachable", "'address unreachable'"},
		{errorAbout(router6, server6, 1, 4), "rejected", "'port unreachable'"},
		{errorAbout(server6, server6, 1, 4), "not_listening", "the port is closed"},
		{errorAbout(router6, server6, 2, 0), "too_big", "Too big for fd00::1, which says so with ICMPv6"},
		{errorAbout(router6, server6, 3, 0), "ttl_exceeded", "the hop limit ran out"},
		{errorAbout(router6, server6, 4, 0), "malformed", "'parameter problem'"},
		{errorAbout(server6, server6, 4, 1), "rejected", "'unrecognised next header'"},
	} {
		cause, sentence := event.CauseName(c.event.GetCause()), event.FaultSentence("", c.event)
		if cause != c.cause || !strings.Contains(sentence, c.words) {
			t.Errorf("got %s, %q; want %s, with %q", cause, sentence, c.cause, c.words)
		}
	}
}

func TestFaultsOfIPv6UseNoWordOfIPv4(t *testing.T) {
	e := errorAbout("fd00::1", "fd00:2::7", 1, 0)
	for _, reason := range []trace.Reason{trace.KernelDrop, trace.Refused, trace.DNSFailed} {
		for cause := range nodev1.EventCause_name {
			e.Reason, e.Cause = uint32(reason), nodev1.EventCause(cause)
			words := event.FaultSentence("", e) + event.Notes(e)[0]
			words = strings.Replace(words, "both 0.0.0.0 and [::]", "", 1) // That advice is about both families.
			for _, wrong := range []string{"{", "ARP", "TTL", "ICMP ", "iptables", "0.0.0.0"} {
				if strings.Contains(words, wrong) {
					t.Errorf("%q has %q", words, wrong)
				}
			}
		}
	}
}

func TestDropOfIPv6SaysWhatIsParticularToIt(t *testing.T) {
	for reason, want := range map[trace.Reason]string{
		trace.L4UnreadableDrop: "extension headers", trace.NotIPv4Drop: "upgrade the agent",
		trace.NoRouteDrop: "an overlay carries only IPv4", trace.RouterDrop: "router advertisement",
	} {
		e := &nodev1.Event{Hook: nodev1.Hook_HOOK_POD_EGRESS, Reason: uint32(reason), Verdict: nodev1.Verdict_VERDICT_DROP, EtherType: event.EtherTypeIPv6}
		if got := event.Clause(e) + ". " + strings.Join(event.Notes(e), " "); !strings.Contains(got, want) {
			t.Errorf("%s: %q lacks %q", reason, got, want)
		}
	}
}

func TestIPv6EventIsReadBackFromItsLine(t *testing.T) {
	want := errorAbout("fd00::1", "fd00:2::7", 2, 0)
	want.Digest, want.Mtu = 0xfeedf00d, 1280
	line := event.AppendEvent(nil, "worker-1", want)
	var got *nodev1.Event
	if _, err := event.ReadLog(bytes.NewReader(line), func(_ string, e *nodev1.Event) { got = e }); err != nil || !proto.Equal(got, want) {
		t.Errorf("%s became %v, %v", line, got, err)
	}
	if f, err := event.ParseFilter("icmp_type=2 icmp_code=0"); err != nil || !f.Match(&event.Row{Event: want}) {
		t.Errorf("a filter on its type and code does not match: %v", err)
	}
}
