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

func TestConntrackRowsOfBothDirectionsAreOneFlow(t *testing.T) {
	m := &nodev1.Map{}
	for _, c := range []filter.Column{
		{Name: "src_pod", Kind: filter.Pod}, {Name: "saddr", Kind: filter.Address}, {Name: "sport", Kind: filter.Port},
		{Name: "dst_pod", Kind: filter.Pod}, {Name: "daddr", Kind: filter.Address}, {Name: "dport", Kind: filter.Port},
		{Name: "proto", Kind: filter.Protocol}, {Name: "scope"},
		{Name: "direction", Kind: filter.Enum, Values: []filter.EnumValue{{Number: 0, Label: "request"}, {Number: 1, Label: "reply"}}},
	} {
		m.Columns = append(m.Columns, maptable.EncodeColumn(c, nodev1.ColumnRole_COLUMN_ROLE_KEY))
	}
	var parts maptable.Parts
	f, w := webToDB(), maptable.NewWriter(&nodev1.DumpHeader{Map: m}, parts.Send)
	for direction, p := range []flow.Flow{f, f.Reverse()} {
		if err := w.Write(row{
			{Text: string(p.From.Pod)}, {Addr: p.From.Addr}, {Number: uint64(p.From.Port)},
			{Text: string(p.To.Pod)}, {Addr: p.To.Addr}, {Number: uint64(p.To.Port)},
			{Number: 6}, {Number: 7}, {Number: uint64(direction)},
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
	if got, want := flow.Entries(dump), []flow.Entry{{Flow: f}, {Flow: f, Reply: true}}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
