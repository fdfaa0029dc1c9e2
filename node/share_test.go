//go:build linux

package node_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/server"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
	"github.com/juneau-top/juneau-top/trace"
)

// warnings returns what status says of the Pod's conntrack entries.
func (p *pod) warnings() string {
	p.w.t.Helper()
	census, err := sweep.New(p.node.Datapath, endpoints{p.node}).Census(0)
	p.w.check(err)
	problems, err := server.Crowding(p.node.Datapath, p.node.Enforcer.State(), census)
	p.w.check(err)
	var text strings.Builder
	for _, problem := range problems {
		if problem.GetObject() == p.id().Ref().String() {
			text.WriteString(problem.GetMessage() + "\n")
		}
	}
	return text.String()
}

func (p *pod) wantWarning(part string) {
	p.w.t.Helper()
	if got := p.warnings(); !strings.Contains(got, part) {
		p.w.t.Fatalf("status says %q of %s, want %q in it", got, p.name, part)
	}
}

func TestPodThatFillsTheTableWithConnectionsLeavesRoomForOthers(t *testing.T) {
	const capacity, crowded = 256, 256 * 7 / 8
	onOneNode(t, rig.Options{ConntrackEntries: capacity}, func(w *world, a, b *pod) {
		hog := w.add("hog", a.node, "10.0.3.2")
		a.group(admitsNothing)
		hog.group(admitsNothing)
		idle := a.dial(b, policy.TCP, 80).open()
		next := outbound{hog, policy.UDP, 1}

		for port := range uint16(crowded/2 - 2) {
			hog.connect(port)
		}
		hog.emit(next.packet(0).Frame()).passes(trace.ConntrackFull)
		reply := hog.receive(next.answer(0))
		reply.stopsArriving(trace.SGDrop)
		equal(w, "the reply says that its flow is untracked", slices.Contains(reply.reasons(), trace.ConntrackLost), true)
		equal(w, "entries", len(a.node.Conntrack()), crowded)
		hog.wantWarning("holds 220 conntrack entries")
		idle.reply().passes(trace.ConntrackHit)
		a.connect(1)
		equal(w, "warnings about another Pod", a.warnings(), "")

		w.age(25 * time.Hour)
		equal(w, "entries once the connections have expired", a.sweep(), 0)
		a.node.Restart()
		w.apply()
		equal(w, "the Pod is still said to hold too much", strings.Contains(hog.warnings(), "holds"), false)
		hog.wantWarning("flows untracked: 1, replies denied: 1")

		// Entries that go behind the programs' back must not stay on the Pod's account.
		for port := range uint16(crowded / 2) {
			hog.connect(port)
		}
		for key := range a.node.Conntrack() {
			a.node.Untrack(key)
		}
		a.sweep()
		hog.emit(next.packet(0).Frame()).passes(trace.ConntrackInstall)
	})
}
