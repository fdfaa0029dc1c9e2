package tui

import (
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
)

func TestPickedPairIsProbedAndShowsEachHookAndTheDecidingObject(t *testing.T) {
	s := newShop(t)
	c := open(t, s.source, Options{})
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
	c.press("enter")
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
	open(t, s.source, opts).sees("#1 → SYN ✗ dropped…probe")
}

func armed(t *testing.T) (*shop, *console) {
	s := newShop(t)
	c := open(t, s.source, s.batchToDB())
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
	c.press("p")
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
