//go:build linux

package node_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
	"github.com/juneau-top/juneau-top/trace"
)

func TestFlowLeavesATwinnedPairAtEachPod(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		a.openAll(b)
		query := a.dial(b, policy.ICMP, 1).packet()
		if w.family == policy.IPv4 {
			query.Flags = 13 // A timestamp, which ICMPv6 lacks.
		}
		a.send(b, query.Frame()).passes(trace.ConntrackInstall)
		for _, p := range []*pod{a, b} {
			entries := p.entries()
			equal(w, "entries of "+p.name, len(entries), 2*(len(protocols())+1))
			for key, entry := range entries {
				if twin, ok := entries[key.Twin()]; !ok || twin.Direction == entry.Direction {
					w.t.Errorf("Twin does not find the other direction of %+v", key)
				}
			}
		}
	})
}

func TestOrdinaryCloseDropsNothing(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admits(policy.TCP, 80) + sealed)
		f := a.dial(b, policy.TCP, 80)
		for _, first := range []flow{f, f.reversed()} {
			f.begin().passes(trace.ConntrackInstall)
			w.inState(stateNew, a, b)
			f.open()
			w.inState(stateEstablished, a, b)

			first.segment(rig.FIN | rig.ACK).passes()
			for range 3 { // half-closed for longer than an idle entry would last
				w.age(40 * time.Second)
				first.reply().passes()
				first.request().passes()
				w.inState(stateFinWait, a, b)
			}
			first.reversed().segment(rig.FIN | rig.ACK).passes()
			first.request().passes()
			w.inState(stateClosed, a, b)
		}
	})
}

func TestConnectionOutlivesAnIgnoredReset(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		f := a.dial(b, policy.TCP, 80).open()
		for _, resetter := range []flow{f, f.reversed()} {
			for _, sender := range []flow{f, f.reversed()} {
				resetter.segment(rig.RST).passes()
				w.inState(stateClosed, a, b)
				sender.request().passes()
				w.inState(stateEstablished, a, b)
				w.age(time.Minute)
				f.reply().passes(trace.ConntrackHit)
			}
		}
	})
}

func TestSYNOnAUsedTupleIsJudgedAfresh(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admits(policy.TCP, 80) + sealed)
		f := a.dial(b, policy.TCP, 80).open()

		f.reversed().begin().stopsLeaving(trace.SGDrop)
		a.receive(rig.Packet{From: f.answer().From, To: f.answer().To, Protocol: policy.TCP, Flags: rig.SYN}.Frame()).stopsArriving(trace.SGDrop)
		w.inState(stateEstablished, a, b)

		f.begin().passes(trace.SGPass, trace.ConntrackInstall)
		w.inState(stateNew, a, b)
	})
}

// sweep returns how many entries a sweep leaves on the Pod's node.
func (p *pod) sweep() int {
	p.w.t.Helper()
	census, err := sweep.New(p.node.Datapath, endpoints{p.node}).Sweep()
	p.w.check(err)
	equal(p.w, "the sweep's count", int(census.Entries), len(p.node.Conntrack()))
	return int(census.Entries)
}

type endpoints struct{ node *rig.Node }

func (e endpoints) Gone() func(uint32) bool { return e.node.Enforcer.State().Gone }

func TestIdleFlowsLastTheirLifetime(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		for _, c := range []struct {
			protocol policy.Protocol
			// flags are those of the only segment that is sent.
			flags   uint8
			seconds time.Duration
		}{
			{policy.TCP, rig.SYN, 120}, {policy.TCP, rig.ACK, 120}, {policy.TCP, rig.FIN, 120}, {policy.TCP, rig.RST, 10},
			{policy.UDP, 0, 60}, {policy.ICMP, 0, 30}, {policy.SCTP, 0, 120}, {policy.GRE, 0, 120},
		} {
			const margin = 3 * time.Second
			f, lifetime := a.dial(b, c.protocol, 80), c.seconds*time.Second
			f.segment(cmp.Or(c.flags, f.packet().Flags)).passes()
			for key, entry := range a.entries() {
				equal(w, fmt.Sprintf("the lifetime of %v", c), bpf.Lifetimes{}.Of(key.Proto, &entry), lifetime)
			}

			w.age(lifetime - margin)
			// The kernel is asked too, since the sweep shows it only what looks idle.
			reaped, err := bpf.RunOnKeys(a.node.Datapath.CtReap, slices.Collect(maps.Keys(a.entries())))
			w.check(err)
			equal(w, fmt.Sprintf("entries of %v reaped early", c), reaped, 0)
			equal(w, fmt.Sprintf("entries of %v near the end", c), a.sweep(), 4)

			w.age(margin + 100*time.Millisecond)
			a.receive(f.answer().Frame()).stopsArriving(trace.SGDrop)
			equal(w, fmt.Sprintf("entries of %v past the end", c), a.sweep(), 0)
		}
	})
}

func TestTrafficEitherWayKeepsThePairAlive(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admitsAll + sealed)
		f := a.dial(b, policy.UDP, 53).open()
		for _, speaker := range []flow{f, f.reversed()} {
			for range 3 {
				w.age(40 * time.Second)
				equal(w, "entries", a.sweep(), 4)
				speaker.request().passes(trace.ConntrackHit)
			}
			speaker.reply().passes(trace.ConntrackHit)
		}
	})
}

func TestDroppedTrafficKeepsNothingAlive(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		f := a.dial(b, policy.UDP, 53).open()
		a.group(admitsNothing + sealed)
		w.age(40 * time.Second)
		f.request().stopsLeaving(trace.ConntrackRevoked)
		a.receive(f.answer().Frame()).stopsArriving(trace.ConntrackRevoked)
		w.age(40 * time.Second)
		equal(w, "entries", a.sweep(), 0)
	})
}

// interrupted runs a function inside a sweep: after it has copied the table, and
// before it deletes anything. That is when a sweep asks which Pods are gone.
type interrupted struct {
	endpoints

	by func()
}

func (i interrupted) Gone() func(uint32) bool {
	gone, once := i.endpoints.Gone(), sync.OnceFunc(i.by)
	return func(id uint32) bool {
		once()
		return gone(id)
	}
}

func TestSweepSparesATupleThatWasReusedSinceItWasPicked(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		flows := a.openAll(b)
		for _, swept := range []*pod{a, b} {
			// This one is not reused, and shows that the sweep did delete.
			a.dial(b, policy.UDP, 9).request().passes()
			w.age(48 * time.Hour)
			_, err := sweep.New(swept.node.Datapath, interrupted{endpoints{swept.node}, func() {
				for _, f := range flows {
					f.begin().passes()
				}
			}}).Sweep()
			w.check(err)
			equal(w, "entries of "+swept.name, len(swept.entries()), 2*len(flows))
			for _, f := range flows {
				f.reply().passes(trace.ConntrackHit)
			}
		}
	})
}

func TestSweepDeletesManyBatchesAndTheEntriesOfPodsThatLeft(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		for port := range uint16(bpf.MaxReapKeys + 1) {
			a.dial(b, policy.UDP, port).request().passes()
		}
		a.dial(b, policy.TCP, 80).open()
		w.age(2 * time.Minute)
		equal(w, "entries", a.sweep(), 4)
		w.replace(b, "c")
		equal(w, "entries once b has left", a.sweep(), 0)
	})
}

func TestFullTableTakesBothEntriesOrNeither(t *testing.T) {
	onOneNode(t, rig.Options{ConntrackEntries: 5}, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		idle := a.dial(b, policy.TCP, 80).open()

		untracked := a.dial(b, policy.UDP, 53)
		untracked.request().passes(trace.ConntrackFull)
		equal(w, "entries", len(a.node.Conntrack()), 4)
		untracked.reply().stopsArriving(trace.SGDrop)
		idle.reply().passes(trace.ConntrackHit)

		// A new connection on a tracked tuple needs no room.
		idle.open()
		w.inState(stateEstablished, a, b)
	})
}

func TestTrackingOnlyPolicedPodsSavesTheOthersEntries(t *testing.T) {
	onOneNode(t, rig.Options{Enforce: enforce.Options{TrackPolicedOnly: true}}, func(w *world, a, b *pod) {
		a.openAll(b)
		equal(w, "entries with no layer", len(a.node.Conntrack()), 0)

		// Its egress passes by default, and the replies still need their entries.
		a.acl(admitsNothing)
		flows := a.openAll(b)
		equal(w, "entries of a", len(a.entries()), 2*len(flows))
		equal(w, "entries of b", len(b.entries()), 0)

		b.acl("egress: []")
		a.dial(b, policy.TCP, 81).open()
	})
}

func TestNewOwnerOfAnAddressInheritsNoFlow(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		flows := a.openAll(b)
		heir := w.replace(b, "heir")
		for _, f := range flows {
			f.server = heir
			f.reply().stopsArriving(trace.SGDrop)
		}

		flows = a.openAll(heir)
		second := w.replace(a, "second")
		second.group(admitsNothing)
		for _, f := range flows {
			second.receive(f.answer().Frame()).stopsArriving(trace.SGDrop)
		}
	})
}

func TestCountersAreExact(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		b.group(admits(policy.UDP, 53))
		allowed, denied := a.dial(b, policy.UDP, 53), a.dial(b, policy.UDP, 54)
		for range 5 {
			allowed.request().passes()
		}
		for range 3 {
			denied.request().stopsArriving(trace.SGDrop)
		}

		counts, err := counter.Read(b.node.Datapath, b.endpoint(), bpf.HookPodIngress)
		w.check(err)
		steps := map[uint32]uint64{101: 8, 208: 4, 302: 1, 303: 3, 502: 5, 700: 4, 701: 1}
		if !maps.Equal(counts.Steps, steps) || !maps.Equal(counts.Drops, map[uint32]uint64{303: 3}) {
			w.t.Errorf("counted steps %v and drops %v, want %v and three of 303", counts.Steps, counts.Drops, steps)
		}
		equal(w, "bytes", int(counts.Bytes), 8*len(allowed.packet().Frame()))
		rules := slices.Collect(maps.Values(b.node.Rules()))
		equal(w, "rules", len(rules), 1)
		equal(w, "hits of the rule", rules[0].Hits, 1)
	})
}

func TestFamiliesShareOneTableAndNoFlow(t *testing.T) {
	w, a, b := oneNodeIn(t, policy.IPv6, rig.Options{ConntrackEntries: 8, Untraced: true})
	a.group(admitsNothing)
	a4, b4 := a.in(policy.IPv4), b.in(policy.IPv4)
	ipv6, ipv4 := a.dial(b, policy.TCP, 80).open(), a4.dial(b4, policy.TCP, 80)
	ipv4.reply().stopsArriving(trace.SGDrop)
	a.node.Forget()

	ipv6.open()
	ipv4.open()
	for _, f := range []flow{a.dial(b, policy.TCP, 81), a4.dial(b4, policy.TCP, 81)} {
		f.begin().passes(trace.ConntrackFull)
	}
	equal(w, "entries", a.sweep(), 8)
}
