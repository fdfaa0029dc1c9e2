package flow_test

import (
	"net/netip"
	"slices"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func webToDB() flow.Flow {
	return flow.Flow{
		From:     flow.End{Pod: "shop/web", Addr: netip.MustParseAddr("10.0.0.1"), Port: 40000},
		To:       flow.End{Pod: "shop/db", Addr: netip.MustParseAddr("10.0.0.2"), Port: 5432},
		Protocol: policy.TCP, Vpc: 7,
	}
}

func TestRequestAndReplyAreOneFlowJudgedByTheSameRules(t *testing.T) {
	f := webToDB()
	for _, tc := range []struct {
		hook  nodev1.Hook
		reply bool
		pod   policy.PodName
		dir   policy.Direction
	}{
		{nodev1.Hook_HOOK_POD_EGRESS, false, "shop/web", policy.Egress},
		{nodev1.Hook_HOOK_POD_INGRESS, false, "shop/db", policy.Ingress},
		{nodev1.Hook_HOOK_POD_EGRESS, true, "shop/db", policy.Ingress},
		{nodev1.Hook_HOOK_POD_INGRESS, true, "shop/web", policy.Egress},
		{hook: nodev1.Hook_HOOK_VXLAN_INGRESS},
	} {
		from, to, direction := f.From, f.To, nodev1.Direction_DIRECTION_REQUEST
		if tc.reply {
			from, to, direction = to, from, nodev1.Direction_DIRECTION_REPLY
		}
		e := &nodev1.Event{
			Hook: tc.hook, Direction: direction, Proto: 6, VpcId: 7,
			SrcPod: string(from.Pod), Saddr: from.Addr.AsSlice(), Sport: uint32(from.Port),
			DstPod: string(to.Pod), Daddr: to.Addr.AsSlice(), Dport: uint32(to.Port),
		}
		if dir, atPod := flow.Side(e); flow.Of(e) != f || flow.JudgedBy(e) != tc.pod || atPod && dir != tc.dir {
			t.Errorf("%+v: got %+v, judged by the %s of %q", tc, flow.Of(e), dir, flow.JudgedBy(e))
		}
	}
}

func TestIdentifierOfAPingIsNoPort(t *testing.T) {
	ping := webToDB()
	ping.Protocol = policy.ICMP
	if bare := ping.WithoutIdentifier(); ping.Query(policy.Egress).Port != 0 || ping.Service() != "icmp" || bare.From.Port != 0 || bare.To.Port != 0 {
		t.Errorf("got %+v, %s and %+v", ping.Query(policy.Egress), ping.Service(), bare)
	}
	if f := webToDB(); f.WithoutIdentifier() != f {
		t.Error("TCP lost its ports")
	}
}

type row []filter.Value

func (r row) Value(column int) filter.Value { return r[column] }
func (r row) CurrentEpoch() uint32          { return 0 }

// entries reads back the two conntrack rows that a flow has at its responder.
func entries(t *testing.T, f flow.Flow, kind nodev1.RealKind, peer netip.AddrPort) []flow.Entry {
	t.Helper()
	m := &nodev1.Map{}
	for _, c := range []filter.Column{
		{Name: "src_pod", Kind: filter.Pod}, {Name: "saddr", Kind: filter.Address}, {Name: "sport", Kind: filter.Port},
		{Name: "dst_pod", Kind: filter.Pod}, {Name: "daddr", Kind: filter.Address}, {Name: "dport", Kind: filter.Port},
		{Name: "proto", Kind: filter.Protocol}, {Name: "scope"},
		{Name: "direction", Kind: filter.Enum, Values: []filter.EnumValue{{Number: 0, Label: "request"}, {Number: 1, Label: "reply"}}},
		{Name: "hook"}, {Name: "real_kind"}, {Name: "real_addr", Kind: filter.Address}, {Name: "real_port", Kind: filter.Port},
	} {
		m.Columns = append(m.Columns, maptable.EncodeColumn(c, nodev1.ColumnRole_COLUMN_ROLE_KEY))
	}
	var parts maptable.Parts
	w := maptable.NewWriter(&nodev1.DumpHeader{Map: m}, parts.Send)
	for direction, p := range []flow.Flow{f, f.Reverse()} {
		if err := w.Write(row{
			{Text: string(p.From.Pod)}, {Addr: p.From.Addr}, {Number: uint64(p.From.Port)},
			{Text: string(p.To.Pod)}, {Addr: p.To.Addr}, {Number: uint64(p.To.Port)},
			{Number: 6}, {Number: 7}, {Number: uint64(direction)},
			{Number: uint64(int(nodev1.Hook_HOOK_POD_INGRESS) - direction)}, {Number: uint64(kind)}, {Addr: peer.Addr()}, {Number: uint64(peer.Port())},
		}); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(&nodev1.DumpSummary{Matched: 2}); err != nil {
		t.Fatal(err)
	}
	dump, err := maptable.Read("node", &parts)
	if err != nil {
		t.Fatal(err)
	}
	return flow.Entries(dump)
}

func TestConntrackRowsOfBothDirectionsAreOneFlow(t *testing.T) {
	f := webToDB()
	if got, want := entries(t, f, nodev1.RealKind_REAL_KIND_DIRECT, netip.MustParseAddrPort("0.0.0.0:0")), []flow.Entry{{Flow: f}, {Flow: f, Reply: true}}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEventsAndConntrackRowsGiveTheRealEnds(t *testing.T) {
	seen, peer := webToDB(), netip.MustParseAddrPort("203.0.113.9:4000")
	seen.From.Pod = ""
	for kind, change := range map[nodev1.RealKind]func(*flow.Flow){
		nodev1.RealKind_REAL_KIND_DIRECT:   func(f *flow.Flow) { f.Sender = policy.SenderOther },
		nodev1.RealKind_REAL_KIND_OWN_NODE: func(f *flow.Flow) { f.Sender = policy.SenderOwnNode },
		nodev1.RealKind_REAL_KIND_MASQUERADED: func(f *flow.Flow) {
			f.From, f.Sender = flow.End{Addr: peer.Addr(), Port: peer.Port()}, policy.SenderOther
		},
		nodev1.RealKind_REAL_KIND_BACKEND:      func(f *flow.Flow) { f.Backend = peer },
		nodev1.RealKind_REAL_KIND_UNTRANSLATED: func(f *flow.Flow) { f.Backend = f.To.AddrPort() },
	} {
		want := seen
		change(&want)
		reply := &nodev1.Event{
			Direction: nodev1.Direction_DIRECTION_REPLY, Proto: 6, VpcId: 7,
			SrcPod: string(seen.To.Pod), Saddr: seen.To.Addr.AsSlice(), Sport: uint32(seen.To.Port),
			Daddr: seen.From.Addr.AsSlice(), Dport: uint32(seen.From.Port),
			RealKind: kind, RealAddr: peer.Addr().AsSlice(), RealPort: uint32(peer.Port()),
		}
		if got := flow.Of(reply); got != want || flow.Unmasqueraded(reply).To != want.From {
			t.Errorf("%s: the event gives %+v, want %+v", kind, got, want)
		}
		if got := entries(t, seen, kind, peer); !slices.Equal(got, []flow.Entry{{Flow: want}, {Flow: want, Reply: true}}) {
			t.Errorf("%s: the rows give %+v, want %+v", kind, got, want)
		}
	}
}

func TestICMPErrorsGoByTheNumbersOfTheirFamily(t *testing.T) {
	for _, c := range []struct {
		from  string
		proto policy.Protocol
		want  []uint32
	}{
		{"10.0.0.1", policy.ICMP, []uint32{3, 11, 12}},
		{"fd00::1", policy.ICMPv6, []uint32{1, 2, 3, 4}},
		{"10.0.0.1", policy.ICMPv6, nil},
		{"fd00::1", policy.ICMP, nil},
	} {
		var got []uint32
		for icmpType := range uint32(256) {
			if flow.IsICMPError(&nodev1.Event{Saddr: netip.MustParseAddr(c.from).AsSlice(), Proto: uint32(c.proto), IcmpType: icmpType}) {
				got = append(got, icmpType)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v from %s: the errors are types %v, want %v", c.proto, c.from, got, c.want)
		}
	}
}
