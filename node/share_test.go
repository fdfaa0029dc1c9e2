//go:build linux

package node_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/server"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
	"github.com/juneau-top/juneau-top/trace"
)

func TestPodThatFloodsTheTableLeavesRoomForOthers(t *testing.T) {
	const capacity = 256
	onOneNode(t, rig.Options{ConntrackEntries: capacity}, func(w *world, a, b *pod) {
		hog := w.add("hog", a.node, "10.0.3.2")
		a.group(admitsNothing)
		idle := a.dial(b, policy.TCP, 80).open()
		flood := func(port uint16) trip {
			return hog.emit(rig.Packet{
				From: netip.AddrPortFrom(hog.addr, port), To: netip.MustParseAddrPort("192.0.2.99:53"), Protocol: policy.UDP,
			}.Frame())
		}
		warnings := func() string {
			census, err := sweep.New(a.node.Datapath, endpoints{a.node}).Census(0)
			w.check(err)
			var text strings.Builder
			for _, p := range server.Crowding(a.node.Enforcer.State(), census) {
				text.WriteString(p.GetObject() + " ")
			}
			return text.String()
		}

		for port := range uint16(capacity) {
			flood(port).passes()
		}
		flood(capacity).passes(trace.ConntrackFull)
		equal(w, "entries", len(a.node.Conntrack()), capacity*3/4)
		equal(w, "Pods named in status", warnings(), "Pod/hog/hog ")
		idle.reply().passes(trace.ConntrackHit)
		a.dial(b, policy.TCP, 81).open()

		a.sweep()
		flood(capacity + 1).passes(trace.ConntrackFull)
		w.age(2 * time.Minute)
		equal(w, "entries once the flood has expired", a.sweep(), 8)
		equal(w, "Pods named in status", warnings(), "")
		flood(capacity + 2).passes(trace.ConntrackInstall)

		// Entries that go behind the programs' back must not stay on the Pod's account.
		for port := range uint16(capacity) {
			flood(port)
		}
		a.node.Forget()
		a.sweep()
		flood(0).passes(trace.ConntrackInstall)
	})
}
