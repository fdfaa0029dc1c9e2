package why

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

func shop(rules ...policy.Rule) *policy.Model {
	for i := range rules {
		rules[i].Number = i
	}
	group := func(name string, rules ...policy.Rule) policy.Object {
		return &policy.SecurityGroup{Name: name, Vpc: policy.DefaultVpc, Rules: [2]policy.Rules{{Stated: true, List: rules}}}
	}
	return policy.NewModel(group("db-sg", rules...), group("api-sg"), group("batch-sg"),
		&policy.Pod{Name: "shop/batch", Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.5")}, Groups: []string{"batch-sg"}},
		&policy.Pod{Name: "shop/db", Addresses: []netip.Addr{netip.MustParseAddr("10.0.2.7")}, Groups: []string{"db-sg"}})
}

func allow(peer string, protocol policy.Protocol, port uint16) policy.Rule {
	p := policy.Peer{Group: peer}
	if cidr, err := netip.ParsePrefix(peer); err == nil {
		p = policy.Peer{CIDR: cidr}
	}
	return policy.Rule{Peers: []policy.Peer{p}, Ports: []policy.Port{{Protocol: protocol, From: port, To: port}}}
}

func drop() *nodev1.Event {
	return &nodev1.Event{
		Hook: nodev1.Hook_HOOK_POD_INGRESS, Reason: uint32(trace.SGDrop), Verdict: nodev1.Verdict_VERDICT_DROP, Epoch: 14,
		Proto: 6, TcpFlags: event.SYN, Policy: "SecurityGroup/db-sg",
		SrcPod: "shop/batch", Saddr: []byte{10, 0, 1, 5}, Sport: 40000, DstPod: "shop/db", Daddr: []byte{10, 0, 2, 7}, Dport: 5432,
	}
}

func TestClosestNamesTheNearestRuleAndWhatDiffers(t *testing.T) {
	const tcp, udp = policy.TCP, policy.UDP
	for want, m := range map[string]*policy.Model{
		"Closest: rule 1 allows tcp/5432 from group api-sg; shop/batch has batch-sg.":                   shop(allow("batch-sg", tcp, 5433), allow("api-sg", tcp, 5432)),
		"Closest: rule 2 allows tcp/5433 from group batch-sg; this is tcp/5432.":                        shop(allow("api-sg", tcp, 5431), allow("batch-sg", tcp, 80), allow("batch-sg", tcp, 5433)),
		"Closest: rule 1 allows udp/5432 from group batch-sg; this is tcp/5432.":                        shop(allow("batch-sg", policy.ICMP, 0), allow("batch-sg", udp, 5432)),
		"Closest: rule 0 allows udp/53 from 10.9.0.0/16; shop/batch is 10.0.1.5, and this is tcp/5432.": shop(allow("10.9.0.0/16", udp, 53)),
		"No ingress rule there allows anything.":                                                        shop(policy.Rule{Action: policy.Deny, Ports: []policy.Port{{Protocol: udp}}}),
		"The objects have changed since epoch 14: they now allow it.":                                   shop(allow("batch-sg", tcp, 5432)),
		"The objects have changed since epoch 14: it is now denied by SecurityGroup db-sg.":             shop(allow("missing-sg", tcp, 5432)),
		"The objects have changed since epoch 14: shop/db is gone.":                                     policy.NewModel(),
	} {
		if got := Closest(m, drop()); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestRevokedReplyIsJudgedAsItsRequest(t *testing.T) {
	request, reply := drop(), drop()
	reply.Hook, reply.Direction, reply.Reason = nodev1.Hook_HOOK_POD_EGRESS, nodev1.Direction_DIRECTION_REPLY, uint32(trace.ConntrackRevoked)
	reply.SrcPod, reply.Saddr, reply.Sport = request.DstPod, request.Daddr, request.Dport
	reply.DstPod, reply.Daddr, reply.Dport = request.SrcPod, request.Saddr, request.Sport
	m := shop(allow("api-sg", policy.TCP, 5432))
	if got, want := Closest(m, reply), Closest(m, request); got == "" || got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUnusualDropsGetPlainWordsAndNoClosestRule(t *testing.T) {
	m := shop(allow("api-sg", policy.TCP, 5432))
	for want, change := range map[string]func(*nodev1.Event){
		"first fragment": func(e *nodev1.Event) { e.Reason, e.FragmentOffset = 304, 1480 },
		"malformed":      func(e *nodev1.Event) { e.Reason = 304 },
		"IP only":        func(e *nodev1.Event) { e.Reason = 305 },
		"isolated":       func(e *nodev1.Event) { e.Reason, e.Policy = 503, "" },
		"no room":        func(e *nodev1.Event) { e.Reason, e.Verdict = 704, nodev1.Verdict_VERDICT_PASS },
		"own address":    func(e *nodev1.Event) { e.Reason, e.Policy = 712, "" },
		"fails closed":   func(e *nodev1.Event) { e.Note = "SecurityGroup db-sg does not exist" },
	} {
		e := drop()
		change(e)
		if notes := event.Notes(e); len(notes) != 1 || !strings.Contains(notes[0], want) || Closest(m, e) != "" {
			t.Errorf("want only a note with %q; got %q and %q", want, notes, Closest(m, e))
		}
	}
}

func TestUnknownPeerIsInNoGroup(t *testing.T) {
	e := drop()
	e.SrcPod, e.Saddr, e.PeerUnknown = "", []byte{10, 0, 1, 99}, true
	if got := Closest(shop(allow("api-sg", policy.TCP, 5432)), e); !strings.HasSuffix(got, "; 10.0.1.99 is no Pod of the Vpc.") || len(event.Notes(e)) != 1 {
		t.Errorf("got %q and %q", got, event.Notes(e))
	}
}

func TestSinceAdmitsWhatTheNodeHasForgotten(t *testing.T) {
	bumps := []*nodev1.Epoch{
		{Epoch: 15, Changes: []*nodev1.Change{{Object: "SecurityGroup/db-sg"}}},
		{Epoch: 16, Changes: []*nodev1.Change{{Object: "Pod/shop/web"}}},
	}
	for epoch, want := range map[uint32]struct {
		edits    int
		complete bool
	}{13: {1, false}, 14: {1, true}, 15: {0, true}} {
		if edits, complete := Since(epoch, bumps, Involved(shop(), drop())); len(edits) != want.edits || complete != want.complete {
			t.Errorf("since %d: got %d edits, complete %v; want %+v", epoch, len(edits), complete, want)
		}
	}
}

func TestRuleHeldToIPv4SaysWhyItMissesIPv6(t *testing.T) {
	held := allow("0.0.0.0/0", policy.TCP, 5432)
	held.HeldToIPv4 = true
	e := drop()
	e.SrcPod, e.Saddr = "", netip.MustParseAddr("fd00::5").AsSlice()
	if got := Closest(shop(held), e); !strings.Contains(got, "from anywhere over IPv4 only, since earlier rules deny") {
		t.Errorf("got %q", got)
	}
}

func TestStaleClustersGivesEachAgeOnce(t *testing.T) {
	status := &nodev1.StatusResponse{Time: int64(time.Hour), RemoteClusters: []*nodev1.RemoteClusterState{
		{Name: "east", Stale: true, Synced: int64(55 * time.Minute)}, {Name: "west", Synced: int64(time.Hour)},
	}}
	got := StaleClusters([]*nodev1.StatusResponse{status, nil, status})
	if len(got) != 1 || !strings.Contains(got[0], "east are taken as they were 5m0s ago") {
		t.Errorf("got %q", got)
	}
}
