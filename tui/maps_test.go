package tui

import (
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
	"github.com/juneau-top/juneau-top/tui/internal/views/fragments"
)

func TestConntrackOpensTheFourEntriesOfAFlowSideBySide(t *testing.T) {
	_, c := busyShop(t)
	c.press("G", "enter")
	c.sees("shop/web → shop/api tcp/8080 4 entries",
		"→ request → request ← reply ← reply",
		"hook pod_egress pod_ingress pod_egress pod_ingress",
		"of Pod shop/web shop/api shop/api shop/web")
	c.press("esc")
	c.sees("8 entries", "▸ shop/web ← shop/api")
}

func TestTranslatedFlowShowsItsEntriesInBothTables(t *testing.T) {
	s, c := busyShop(t)
	dialled, served := connection(s.web, pod("", "", 99), 80, shopEpoch)[:2], connection(s.web, s.db, 5432, shopEpoch)
	request, reply := dialled[0], served[1]
	request.rewritten, reply.rewritten = &served[0], &dialled[1]
	s.setMap(conntrack.Map, dialled, served[2:], connection(s.web, s.api, 8080, shopEpoch))
	s.setMap(flow.NATMap, []mapRow{request, reply})
	c.press("x")
	c.sees("NAT 2 entries", "tcp/80…10.0.0.5:5432")
	c.press("enter")
	c.sees("6 entries", "ct_map on worker-1", "new from the same 10.0.0.99:80", "new to 10.0.0.5:5432 the same", "of Pod shop/web shop/db shop/db shop/web")
	c.press("esc", "esc", "/dport=5432", "enter")
	c.sees("1 of 8 entries")
	c.press("enter")
	c.sees("6 entries", "ct_map on worker-1")
}

func TestConntrackTellsTheFamiliesOfAFlowApart(t *testing.T) {
	s, c := busyShop(t)
	ipv6 := connection(s.web, s.api, 8080, shopEpoch)
	for i := range ipv6 {
		ipv6[i].ipv6 = true
	}
	s.setMap(conntrack.Map, connection(s.web, s.api, 8080, shopEpoch), ipv6)
	c.sees("shop/web → shop/api tcp/8080 v6")
	c.resize(160, 45)
	c.sees("CLIENT SERVER", "1002]:40000", "1003]:8080")
	c.resize(80, 24)
	c.press("/family=ipv6", "enter")
	c.sees("4 of 8 entries")
	c.press("enter")
	c.sees("4 entries", "[2600:1f14:22c9:7b01:8d3e:51aa:c0de:1002]:40000", "[2600:1f14:22c9:7b01:8d3e:51aa:c0de:1003]:8080", "from…1002…1002…1003…1003")
}

func TestOpenFlowSaysWhenItsEntriesAreGone(t *testing.T) {
	s, c := busyShop(t)
	c.press("enter")
	c.sees("4 entries")
	s.setMap(conntrack.Map)
	c.sees("4 entries", "entries are gone")
}

func TestConntrackCyclesHookAndEpoch(t *testing.T) {
	_, c := busyShop(t)
	c.press("H")
	c.sees("4 of 8 entries /hook=pod_egress")
	c.press("H", "E", "E")
	c.sees("2 of 8 entries /hook=pod_ingress epoch<current", "shop/api → shop/db…ingress…old 13")
	c.press("H", "E")
	c.sees("Conntrack 8 entries")
}

func TestConntrackGroupsByHookAndEpoch(t *testing.T) {
	_, c := busyShop(t)
	c.press("b")
	c.sees("6 groups", "worker-1 pod_egress 14 2", "worker-1 pod_egress old 13 1")
	c.press("enter")
	c.sees("2 of 8 entries /node=worker-1 hook=pod_egress epoch=14")
	c.press("esc", "b")
	c.sees("Conntrack 8 entries")
}

func TestFilterFollowsTypingCompletesAndExplainsErrors(t *testing.T) {
	_, c := busyShop(t)
	c.press("/dst_p", "tab")
	c.sees("shop/api shop/db shop/web", "/dst_pod=")
	c.press("shop/d", "tab")
	c.sees("2 of 8 entries")
	c.press(" hok=1", "enter")
	c.sees("✗…hok…hook", "/dst_pod=shop/db hok=1")
	c.press("ctrl-u", "port=1", "enter")
	c.sees("No entry matches port=1")
	c.press("/", "esc")
	c.sees("Conntrack 8 entries")
}

func TestFilterReachesRowsThatTheConsoleCannotHold(t *testing.T) {
	s := newShop(t)
	var flood []mapRow
	for i := range uint64(131072 + 10) {
		flood = append(flood, mapRow{owner: s.web, from: s.web, to: s.api, sport: i % 60000, dport: 80 + i/60000})
	}
	s.setMap(conntrack.Map, flood, connection(s.batch, s.api, 22, shopEpoch))
	c := open(t, s.source, Options{})
	c.press("4")
	c.sees("131,072 entries 14 more on the nodes")
	c.press("/dport=22", "enter")
	c.sees("shop/batch → shop/api tcp/22")
}

func TestRowLeadsToTheTraceOfItsFlowAndBack(t *testing.T) {
	s, c := busyShop(t)
	c.press("jj")
	c.sees("▸ shop/api ← shop/db")
	c.press("t")
	c.sees("[3 Trace]", "shop/api → shop/db tcp/5432", "The trace is armed")
	if traces := s.agents["worker-2"].Traces(); len(traces) != 1 || traces[0].GetPort() != 5432 {
		t.Errorf("worker-2 was asked for %v", traces)
	}
	c.press("C")
	c.sees("[4 Conntrack]", "4 of 8 entries")
	c.press("esc", "esc")
	c.sees("Conntrack 8 entries", "▸ shop/api ← shop/db")
}

func TestFragmentsTellLiveEntriesFromExpiredOnes(t *testing.T) {
	s := newShop(t)
	c := open(t, s.source, Options{})
	c.press("5")
	c.sees("No fragment has been seen", "6 recorded 12 recovered 2 missed")
	s.setMap(fragments.Map, []mapRow{
		{owner: s.web, from: s.web, to: s.db, dport: 53, age: 6 * time.Second},
		{owner: s.api, from: s.api, to: s.db, dport: 53, age: 4 * time.Second},
	})
	c.sees("shop/api shop/db…4s live", "shop/web shop/db…6s expired")
}

func TestRuleChangeShowsInEpochsWithItsCause(t *testing.T) {
	s, c := busyShop(t)
	s.bump("worker-2", &nodev1.Epoch{Epoch: 13, Cause: nodev1.Cause_CAUSE_START, Entries: 2})
	c.press("6")
	c.sees("worker-2 ● 13 start 2 0")
	s.bump("worker-2", &nodev1.Epoch{Epoch: 14, Cause: nodev1.Cause_CAUSE_POLICY, Revoked: 3, Changes: []*nodev1.Change{
		{Object: "SecurityGroup/db-sg", Operation: nodev1.Operation_OPERATION_CHANGED, Detail: "ingress: -{from: api-sg}"},
	}})
	c.sees("▸…worker-2 ● 14 policy 0 3 ~ SecurityGroup/db-sg", "worker-2 13 start", "Epoch 14 on worker-2…policy changed", "ingress: -{from: api-sg}")
	c.press("j", "C")
	c.sees("2 of 8 entries /node=worker-2 epoch=13")
}
