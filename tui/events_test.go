package tui

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// guardedShop is a shop in which one group, which the test picks, may query db.
type guardedShop struct {
	*shop
	model  atomic.Pointer[policy.Model]
	visits atomic.Uint64
}

type guardedSource struct {
	Source
	shop *guardedShop
}

func (s guardedSource) Only(nodes ...string) (Source, error) {
	only, err := s.Source.Only(nodes...)
	return guardedSource{only, s.shop}, err
}

func (s guardedSource) Model(context.Context, ...string) (*policy.Model, error) {
	return s.shop.model.Load(), nil
}

func newGuardedShop(t *testing.T, allowed string) *guardedShop {
	s := &guardedShop{shop: newShop(t)}
	s.source = guardedSource{s.source, s}
	group := func(name string, rules ...policy.Rule) policy.Object {
		return &policy.SecurityGroup{Name: name, Vpc: policy.DefaultVpc, Rules: [2]policy.Rules{{Stated: true, List: rules}}}
	}
	member := func(p *nodev1.Pod, group string) policy.Object {
		return &policy.Pod{Name: policy.PodName(p.GetName()), Node: p.GetNode(), Addresses: []netip.Addr{address(p)}, Groups: []string{group}}
	}
	s.model.Store(policy.NewModel(group("api-sg"), group("batch-sg"), group("db-sg", policy.Rule{
		Peers: []policy.Peer{{Group: allowed}}, Ports: []policy.Port{{Protocol: policy.TCP, From: 5432, To: 5432}},
		Text: "{protocol: tcp, description: Only one may query}",
	}), member(s.api, "api-sg"), member(s.batch, "batch-sg"), member(s.db, "db-sg")))
	return s
}

// query is a SYN at db's hook, which lets it in.
func (s *guardedShop) query(from *nodev1.Pod, port uint32) *nodev1.Event {
	return &nodev1.Event{
		Time: time.Now().UnixNano(), Visit: s.visits.Add(1), Hook: ingress, Epoch: shopEpoch, VpcId: 2, Proto: 6, TcpFlags: 0x02,
		Reason: uint32(trace.ConntrackInstall), Verdict: nodev1.Verdict_VERDICT_PASS, Policy: "SecurityGroup/db-sg", Rule: "0",
		SrcPod: from.GetName(), Saddr: from.GetAddress(), Sport: 40000, DstPod: s.db.GetName(), Daddr: s.db.GetAddress(), Dport: port,
	}
}

func (s *guardedShop) refusedQuery() *nodev1.Event {
	e := s.query(s.batch, 5432)
	e.Reason, e.Verdict, e.Rule = uint32(trace.SGDrop), nodev1.Verdict_VERDICT_DROP, ""
	return e
}

func TestThreeKeysLeadFromAnEarlierDropToItsObject(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	s.bump("worker-2", &nodev1.Epoch{Epoch: shopEpoch, Cause: nodev1.Cause_CAUSE_POLICY, Changes: []*nodev1.Change{
		{Object: "SecurityGroup/db-sg", Operation: nodev1.Operation_OPERATION_CHANGED, Detail: "ingress: -{from: batch-sg}"},
	}})
	s.agents["worker-2"].Emit(s.refusedQuery())
	for port := range uint32(1500) {
		s.agents["worker-2"].Emit(s.query(s.api, port+1))
	}
	c := open(t, s.source, Options{})
	c.press("2", "d")
	c.sees("▸…✗ drop", "Closest: rule 0 allows tcp/5432 from group api-sg; shop/batch has batch-sg.")
	c.press("enter")
	c.sees("Dropped at pod_ingress on worker-2", "✗ SecurityGroup db-sg no rule matches", "Only one may query",
		"✗ from group api-sg but shop/batch has batch-sg", "✓ service tcp/5432",
		"Epoch 14 on worker-2", "SecurityGroup db-sg changed", "ingress: -{from: batch-sg}", "No entry")
	c.resize(200, 60)
	c.sees("Ingress of shop/db…Which change", "Epoch 14", "Egress of shop/batch")
	c.resize(40, 10)
	c.sees("shop/batch → shop/db")
}

func TestEventsFoldRepeatsAndShowGapsThroughAnyFilter(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	agent := s.agents["worker-2"]
	agent.Emit(s.refusedQuery(), s.query(s.api, 5432))
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("1 ✓ pass in shop/api → shop/db tcp/5432 db-sg 0", "1 ✗ drop in shop/batch → shop/db tcp/5432 db-sg")

	again := s.refusedQuery()
	again.Sport++
	agent.Send(&nodev1.EventBatch{
		Events: []*nodev1.Event{again}, Losses: []*nodev1.Loss{{Stage: nodev1.LossStage_LOSS_STAGE_RATE_LIMIT, Count: 1840}},
	})
	c.press("/", "verdict=drop", "enter", "g")
	c.lacks("✓ pass")
	c.sees("1.8k ? lost…gap on worker-2…rate_limit", "2 ✗ drop")
	c.press("g")
	c.sees("1,840 events lost on worker-2, at stage rate_limit.")
	c.resize(200, 60)
	c.sees("2 ✗ drop pod_ingress…worker-2 sg_drop 14 10.0.0.4 10.0.0.5:5432")
}

func TestEventsResumeWithoutCountingTwice(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	agent := s.agents["worker-2"]
	agent.Emit(s.refusedQuery())
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("1 ✗ drop")
	agent.Stop()
	c.sees("Events…stale: ")
	agent.Emit(s.refusedQuery())
	agent.Start(t)
	c.sees("0 admitted, 2 denied")
	c.press("5")
	agent.Emit(s.query(s.api, 5432))
	c.press("2")
	c.sees("1 admitted, 2 denied")
}

func TestCursorStaysOnTheDropItWaitedFor(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("No flow has been admitted or dropped yet")
	c.press("d")
	s.agents["worker-2"].Emit(s.refusedQuery())
	c.sees("▸…✗ drop")
	s.agents["worker-2"].Emit(s.query(s.api, 5432))
	c.sees("✓ pass", "▸…✗ drop")
}

func TestThreeKeysTypedAheadOpenARealDropBeforeAnyAuditVerdict(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	dropped := s.query(s.api, 5432)
	dropped.Hook, dropped.Reason, dropped.Verdict = nodev1.Hook_HOOK_KERNEL, uint32(trace.KernelDrop), nodev1.Verdict_VERDICT_DROP
	dropped.Policy, dropped.Rule, dropped.Count, dropped.Note = "", "", 40, "Calico also enforces policy there"
	dropped.Cause, dropped.KernelReason = nodev1.EventCause_EVENT_CAUSE_FIREWALL, "netfilter_drop"
	dropped.Where, dropped.Passage = nodev1.Place_PLACE_NODE, nodev1.Passage_PASSAGE_FORWARDING
	audited := s.refusedQuery()
	audited.Verdict = nodev1.Verdict_VERDICT_AUDIT
	s.agents["worker-2"].Emit(dropped, s.query(s.api, 5432), audited)
	c := open(t, s.source, Options{})
	c.press("2", "d", "enter")
	c.sees("40× since", "Dropped by netfilter on worker-2, while forwarding. Calico also enforces", "nft list ruleset")
	c.press("esc", "D")
	c.sees("40 failed", "▸…would drop", "40 ✗ drop…netfilter")
}

func TestDetailsSayWhenTheObjectsHaveChangedSince(t *testing.T) {
	s := newGuardedShop(t, "batch-sg")
	s.bump("worker-2", &nodev1.Epoch{Epoch: shopEpoch, Changes: []*nodev1.Change{{Object: "SecurityGroup/db-sg"}}})
	e := s.refusedQuery()
	e.Epoch--
	s.agents["worker-2"].Emit(e)
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("The objects have changed since epoch 13: they now allow it.")
	c.press("enter")
	c.sees("! SecurityGroup db-sg has changed since, in epoch 14. The rules now allow it.",
		"Ingress of shop/db, as it is now", "✓ SecurityGroup db-sg rule 0 allows it", "Epoch 13 on worker-2, which is now at 14")
}

func TestDetailsExplainAFrameThatNoRuleCanJudge(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	s.agents["worker-1"].Emit(&nodev1.Event{
		Time: time.Now().UnixNano(), Hook: egress, Epoch: shopEpoch, EtherType: 0x86dd, SrcPod: s.batch.GetName(),
		Reason: uint32(trace.NotIPv4Drop), Verdict: nodev1.Verdict_VERDICT_DROP, Policy: "SecurityGroup/batch-sg",
	})
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("✗ drop out shop/batch…ipv6 not IPv4")
	c.press("enter")
	c.sees("agent does not judge, and egress is policed", "upgrade the agent", "Policy of shop/batch", "SecurityGroup batch-sg polices this direction", "reason 305")
	c.lacks("Conntrack ─")
}

func TestDetailsBlameNoRuleForAPacketThatLackedItsEntry(t *testing.T) {
	for cause, says := range map[nodev1.EventCause][2]string{
		nodev1.EventCause_EVENT_CAUSE_MID_STREAM:      {"mid-stream", "conntrack did not know its"},
		nodev1.EventCause_EVENT_CAUSE_UNTRACKED_REPLY: {"untracked", "it answers an allowed flow"},
	} {
		s := newGuardedShop(t, "api-sg")
		e := s.query(s.batch, 5432)
		e.Reason, e.Verdict, e.Rule, e.TcpFlags, e.Cause = uint32(trace.SGDrop), nodev1.Verdict_VERDICT_DROP, "", 0x10, cause
		s.agents[s.db.GetNode()].Emit(e)
		c := open(t, s.source, Options{})
		c.press("2")
		c.sees(says[0])
		c.press("enter")
		c.sees(says[1], "reason 303")
		c.lacks("db-sg")
	}
}

func TestDetailsQuoteAnyRuleSafelyAndLeadOn(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	s.bump("worker-2", &nodev1.Epoch{Epoch: shopEpoch, Cause: nodev1.Cause_CAUSE_START})
	s.setMap("policy_ct_map", connection(s.api, s.db, 5432, shopEpoch), connection(s.web, s.db, 5432, shopEpoch))
	e := s.query(s.api, 5432)
	e.RuleText = "{description: \x1b[2J数据库}"
	s.agents["worker-2"].Emit(e)
	c := open(t, s.source, Options{})
	c.resize(100, 40)
	c.press("2")
	c.sees("✓ pass")
	c.press("enter")
	c.sees("rule 0 of SecurityGroup db-sg allows it", `\x1b[2J数据库`, "when the agent started", "Conntrack, 4 entries",
		"→ pod_egress shop/api", "→ pod_ingress shop/db", "← pod_egress shop/db", "← pod_ingress shop/api")
	for key, want := range map[string]string{"C": "4 of 8 entries", "e": "[6 Epochs]", "t": "[3 Trace]", "R": "[7 Policy]"} {
		c.press(key)
		c.sees(want)
		c.press("esc")
		c.sees("Conntrack, 4 entries")
	}
}
