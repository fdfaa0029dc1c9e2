package tui

import (
	"net/netip"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

func TestPickedPairIsProbedAndShowsEachHookAndTheDecidingObject(t *testing.T) {
	s := newShop(t)
	c := open(t, patient{s.source}, Options{})
	c.resize(80, 30) // The line about the closest rule comes later, and must not push a step off the screen.
	c.press("3")
	c.sees("Pick the source", "shop/web 10.0.0.2 worker-1")
	c.press("/bth", "enter", "db", "enter", "5432", "enter")
	c.sees("shop/batch → shop/db tcp/5432", "Press p to send a probe")
	c.press("p")
	c.sees("1 packet, 1 dropped",
		"worker-1 worker-2",
		"pod_egress vxlan_ingress pod_ingress",
		"#1 → SYN ✗ dropped…probe",
		"○ conntrack miss │ │",
		"› redirect vxlan ─…▶ ○ enter │",
		"│ › redirect ifindex ─…▶ ○ conntrack miss",
		"│ │ ✓ acl pass db-acl 100",
		"│ │ ✗ sg drop db-sg",
		"Dropped at pod_ingress on worker-2, epoch 14: no ingress rule of")
	c.press("enter", "G")
	c.sees("pod_ingress on worker-2 epoch 14", "303 ✗ sg drop SecurityGroup/db-sg")
	c.press("esc", "esc")
	c.sees("Pick the source")
}

func TestPickerExplainsAServiceThatCannotBe(t *testing.T) {
	c := open(t, newShop(t).source, Options{})
	c.press("3")
	c.sees("shop/web")
	c.press("enter", "/192.0.2.7", "enter", "icmp/80", "enter")
	c.sees("From shop/api", "To 192.0.2.7", "That is no protocol or port")
}

func TestConsoleOpensOnATraceAndProbesOnceArmed(t *testing.T) {
	s := newShop(t)
	opts := s.batchToDB()
	opts.Probe = true
	open(t, patient{s.source}, opts).sees("#1 → SYN ✗ dropped…probe")
}

// patient is a source whose clock has stopped, so a trace waits for a packet's next hook however late a node reports it.
type patient struct{ Source }

func (patient) Now() time.Time { return noon }

func (p patient) Only(nodes ...string) (Source, error) {
	only, err := p.Source.Only(nodes...)
	return patient{only}, err
}

func armed(t *testing.T) (*shop, *console) {
	s := newShop(t)
	c := open(t, patient{s.source}, s.batchToDB())
	c.sees("The trace is armed")
	return s, c
}

func TestRepliesRunBack(t *testing.T) {
	s, c := armed(t)
	s.cross(s.batch, s.db, nodev1.Direction_DIRECTION_REQUEST, plain(trace.ConntrackInstall))
	c.sees("Delivered to shop/db")
	s.cross(s.db, s.batch, nodev1.Direction_DIRECTION_REPLY, plain(trace.ConntrackHit))
	c.sees("→ worker-1 pod_egress worker-2 vxlan_ingress worker-2 pod_ingress",
		"← worker-1 pod_ingress worker-1 vxlan_ingress worker-2 pod_egress",
		"#2 ← SYN,ACK ✓ delivered",
		"│ ○ enter ◀…─ › redirect vxlan",
		"✓ conntrack hit ◀…─ › redirect ifindex │")
}

func TestLanesThatDoNotFitBecomeAList(t *testing.T) {
	s, c := armed(t)
	s.denied()
	c.resize(60, 24)
	c.sees("worker-1 pod_egress › redirect vxlan", "worker-2 vxlan_ingress ○ enter", "worker-2 pod_ingress ✗ sg drop db-sg")
}

func TestTraceFilterKeepsPacketsWithAMatchingStep(t *testing.T) {
	s, c := armed(t)
	s.denied()
	c.sees("1 dropped")
	s.cross(s.batch, s.db, nodev1.Direction_DIRECTION_REQUEST, plain(trace.ConntrackHit))
	c.sees("#2 → SYN ✓ delivered")
	c.press("/verdict=drop", "enter")
	c.lacks("#2")
	c.sees("▸#1")
}

func TestSelectedPacketOutlastsAFlood(t *testing.T) {
	s, c := armed(t)
	c.press("f", "p")
	c.sees("▸#1…dropped…probe")
	for range 900 {
		s.cross(s.batch, s.db, nodev1.Direction_DIRECTION_REQUEST, plain(trace.ConntrackHit))
	}
	c.sees("↓ 500 newer", "▸#1 → SYN…probe")
	c.press("G")
	c.lacks("newer")
}

func TestTraceResumesWhenAnAgentReturns(t *testing.T) {
	s, c := armed(t)
	s.agents["worker-2"].Stop()
	c.sees("Packets on worker-2 are not seen")
	s.agents["worker-2"].Start(t)
	c.sees("The trace is armed")
	s.denied()
	c.sees("Dropped at pod_ingress on worker-2")
}

func (s *shop) admitted() {
	s.cross(s.batch, s.db, nodev1.Direction_DIRECTION_REQUEST, plain(trace.ConntrackHit))
}

func TestIdenticalPacketsFoldBeyondThoseKept(t *testing.T) {
	s, c := armed(t)
	c.resize(120, 40)
	for range 600 {
		s.admitted()
	}
	c.sees("#1 → SYN ✓ delivered ×600")
	s.denied()
	s.denied()
	c.sees("602 packets, 2 dropped", "#1 → SYN ✓ delivered ×600", "▸#601 → SYN ✗ dropped ×2")
	c.press("f")
	c.sees("#600 → SYN ✓ delivered", "#601 → SYN ✗ dropped", "▸#602 → SYN ✗ dropped")
	c.lacks("×")
}

func TestWaitingStopsAtTheNextDropOnly(t *testing.T) {
	s, c := armed(t)
	c.press("f")
	s.denied()
	c.sees("1 dropped")
	c.press("d")
	s.admitted()
	c.sees("Waiting for the next drop", "▸#2")
	s.denied()
	s.denied()
	c.sees("3 dropped", "▸#3 → SYN ✗ dropped")
	c.lacks("Waiting")
}

// leave sends a packet of batch's into the tunnel, and no further.
func (s *shop) leave() {
	id := s.packets.Add(1)
	s.agents["worker-1"].Emit(&nodev1.Event{
		Time: time.Now().UnixNano(), Hook: egress, Reason: uint32(trace.RedirectVXLAN), Verdict: nodev1.Verdict_VERDICT_REDIRECT,
		Proto: 6, IpId: id, Visit: uint64(id), Saddr: s.batch.GetAddress(), Daddr: s.db.GetAddress(), SrcPod: "shop/batch", DstPod: "shop/db",
	})
}

func TestPacketLostBetweenNodesIsCalledOutOnlyIfTheFarNodeWasWatching(t *testing.T) {
	s := newShop(t)
	c := open(t, s.source, s.batchToDB())
	c.sees("The trace is armed")
	s.leave()
	c.sees("1 never arrived", "#1…✗ never arrived", "✗ never reached worker-2", "Left worker-1 and never reached worker-2")
	s.agents["worker-2"].Stop()
	c.sees("Packets on worker-2 are not seen")
	s.leave()
	c.sees("2 packets, 1 never arrived", "#2…? not seen to arrive")
}

func TestKernelDropStandsBelowTheLastHookWithItsNextStep(t *testing.T) {
	s, c := armed(t)
	p, at := jt.SYN(1), time.Duration(time.Now().UnixNano())
	p.Length = 74
	s.agents["worker-1"].Emit(p.Egress(at, jt.Pass(trace.PassToKernel))...)
	s.agents["worker-2"].Emit(p.Ingress(at+time.Millisecond, jt.Pass(trace.PassToKernel))...)
	c.sees("#1 → SYN ✓ delivered 60 B")
	s.agents["worker-2"].Emit(p.KernelDrop(at+2*time.Millisecond, nodev1.Place_PLACE_POD, nodev1.Passage_PASSAGE_RECEIVING, nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING)...)
	c.sees("1 packet, 1 kernel drop", "#1 → SYN ✗ kernel drop 60 B", "✗ kernel drop: not listening in shop/db", "Refused: nothing listens on tcp/5432", "policy is not at fault")
	c.lacks("delivered")
}

func TestSizeIsCheckedAndGoesWithTheProbe(t *testing.T) {
	_, c := armed(t)
	c.press("s", "0", "enter")
	c.sees("Probe size in bytes", "is no size")
	c.press("esc", "s", "1400", "enter")
	c.sees("the agent on worker-1 is too old") // The stand-in ignores the size.
}

func TestPickerTakesWordsAsTheyAreTyped(t *testing.T) {
	c := open(t, newShop(t, pod("jobs/queue-2", "worker-1", 9)).source, Options{})
	c.press("3")
	c.sees("shop/web")
	c.press("qu 2 job")
	c.sees("1 choice", "jobs/queue-2")
	c.press("enter", "zz")
	c.sees("From jobs/queue-2", "No Pod matches")
	c.press("esc", "tab", "enter")
	c.sees("To shop/batch")
	c.press("esc", "esc", "4")
	c.sees("No flow is tracked")
}

func TestDropNamesTheClosestRuleAndLeadsToItsRuleAndEpoch(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	s.bump("worker-2", &nodev1.Epoch{Epoch: shopEpoch, Cause: nodev1.Cause_CAUSE_POLICY})
	c := open(t, patient{s.source}, s.batchToDB())
	c.sees("The trace is armed")
	s.denied()
	c.sees("Dropped at pod_ingress", "Closest: rule 0 allows tcp/5432 from group api-sg; shop/batch has batch-sg.")
	c.press("e")
	c.sees("/node=worker-2 epoch=14", "Epoch 14 on worker-2")
	c.press("esc", "r")
	c.lacks("vxlan_ingress")
	c.sees("SecurityGroup db-sg")
}

func TestEntryFromBeforeARestartLeadsToItsEpochAndBack(t *testing.T) {
	s := newShop(t)
	s.setMap("policy_ct_map", connection(s.api, s.db, 5432, 9))
	s.bump("worker-1", &nodev1.Epoch{Epoch: shopEpoch, Cause: nodev1.Cause_CAUSE_START})
	c := open(t, s.source, Options{})
	c.press("4")
	c.sees("4 entries")
	c.press("e")
	c.sees("earlier worker-1 9 unknown 2 ? not remembered", "Epoch 9 on worker-1 began before")
	c.press("C")
	c.sees("2 of 4 entries /node=worker-1 epoch=9")
}

func TestPickerListsWorkloadsFirstAndTheirTraceTellsOfNewPods(t *testing.T) {
	replica := pod("shop/cart-696b7c8d9f-x2k4q", "worker-1", 9)
	replica.Workload = "Deployment/shop/cart"
	s := newShop(t, replica)
	put := func(name policy.PodName, host byte) {
		s.agents["worker-1"].Put(&policy.Pod{Name: name, Node: "worker-1", Workload: "Deployment/shop/cart", Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, host})}})
	}
	put("shop/cart-696b7c8d9f-x2k4q", 9)
	only, err := s.source.Only("worker-1")
	if err != nil {
		t.Fatal(err)
	}
	c := open(t, only, Options{})
	c.press("3")
	c.sees("deploy/shop/cart 1 Pod")
	c.press("enter", "anywhere", "enter", "5432", "enter")
	c.sees("deploy/shop/cart → any tcp/5432", "The trace is armed")
	put("shop/cart-7d9c5b6f4-m8wzt", 10)
	c.sees("shop/cart-7d9c5b6f4-m8wzt joined deploy/shop/cart on worker-1")
}

func TestPickerFindsAMachineByItsAddress(t *testing.T) {
	s := newShop(t)
	s.agents["worker-1"].Put(&policy.External{Namespace: "legacy", Name: "vm-1", Addresses: []netip.Addr{netip.MustParseAddr("172.20.0.1")}})
	only, err := s.source.Only("worker-1")
	if err != nil {
		t.Fatal(err)
	}
	c := open(t, only, Options{})
	c.press("3")
	c.sees("external/legacy/vm-1 172.20.0.1")
	c.press("/", "172.20.0.1", "enter", "anywhere", "enter", "5432", "enter")
	c.sees("external/legacy/vm-1 → any tcp/5432", "The trace is armed", "runs no agent")
}
