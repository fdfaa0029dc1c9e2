//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// outbound is a flow from a Pod to an address outside the cluster, which takes one pair.
// Its methods skip the counters that a trip reads, since a flood has thousands.
type outbound struct {
	pod      *pod
	protocol policy.Protocol
	port     uint16
}

func (o outbound) packet(flags uint8) rig.Packet {
	server := inFamily(policy.FamilyOf(o.pod.addr), netip.MustParseAddr("198.51.100.1"))
	return rig.Packet{From: netip.AddrPortFrom(o.pod.addr, o.port), To: netip.AddrPortFrom(server, 53), Protocol: o.protocol, Flags: flags}
}

func (o outbound) answer(flags uint8) []byte {
	p := o.packet(flags)
	p.From, p.To = p.To, p.From
	return p.Frame()
}

func (o outbound) send(flags uint8) outbound {
	o.pod.w.t.Helper()
	o.delivered(o.pod.node.Send(o.pod.id(), o.packet(flags).Frame()))
	return o
}

func (o outbound) hear(flags uint8) outbound {
	o.pod.w.t.Helper()
	o.delivered(o.pod.node.Receive(o.pod.id(), o.answer(flags)))
	return o
}

func (o outbound) delivered(v rig.Visit) {
	o.pod.w.t.Helper()
	if v.Dropped {
		o.pod.w.t.Fatalf("%s of %s from port %d lost a packet: %+v", o.protocol, o.pod.name, o.port, v.Steps)
	}
}

func (o outbound) key() bpf.Flow {
	p := o.packet(0)
	for key := range o.pod.entries() {
		if key.Hook == bpf.HookPodEgress && key.Sport == bpf.SwapPort(p.From.Port()) && policy.Protocol(key.Proto) == o.protocol {
			return key
		}
	}
	o.pod.w.t.Fatalf("%s from port %d has no entry", o.protocol, o.port)
	return bpf.Flow{}
}

// query sends a datagram.
func (p *pod) query(port uint16) outbound { return outbound{p, policy.UDP, port}.send(0) }

// connect establishes a TCP connection.
func (p *pod) connect(port uint16) outbound {
	return outbound{p, policy.TCP, port}.send(rig.SYN).hear(rig.SYN | rig.ACK).send(rig.ACK)
}

// backdate makes every flow have begun 69 s earlier. That leaves the bits in its ticket as they are.
func (w *world) backdate() {
	w.nodes[0].Rewrite(func(entry *bpf.CtEntry) { entry.CreatedNs -= 16 << 32 })
}

// fillNode brings the world to 100 Pods, and returns those that it added. They admit nothing.
func (w *world) fillNode() (added []*pod) {
	for i := len(w.pods); i < 100; i++ {
		p := w.declare(fmt.Sprint("p", i), w.nodes[0], fmt.Sprintf("10.1.%d.2", i))
		p.groupSpec, added = admitsNothing, append(added, p)
	}
	w.apply()
	return added
}

// carry is send for a flood: the frame must pass both Pods' hooks.
func (f flow) carry(flags uint8) {
	f.client.w.t.Helper()
	p, node := f.packet(), f.client.node
	p.Flags = flags
	if node.Send(f.client.id(), p.Frame()).Dropped || node.ReceiveFrom(f.client.id(), f.server.id(), p.Frame()).Dropped {
		f.client.w.t.Fatalf("%+v was dropped", p)
	}
}

// No sweep runs in these tests, as when the agent is down.
func TestFloodLosesNoReplyAndEvictsNoConnection(t *testing.T) {
	const capacity, inFlight, rounds = 1024, 16, 32
	inEachFamily(t, rig.Options{ConntrackEntries: capacity, Untraced: true}, func(w *world, client, server *pod) {
		bystander := w.fillNode()[0]
		client.group(admitsNothing)
		idle, halfClosed := client.connect(1), client.connect(2).send(rig.FIN|rig.ACK)
		stream := client.query(3).hear(0)
		w.backdate()
		for range 100 {
			stream.send(0).hear(0)
		}
		port := uint16(1000)
		for _, c := range []struct {
			protocol policy.Protocol
			server   string
			// turns holds the flags of the packets that client and server send in turn.
			turns []uint8
		}{
			{policy.UDP, admitsAll + sealed, []uint8{0, 0}},
			{policy.UDP, "", []uint8{0, 0}},
			{policy.TCP, admitsAll + sealed, []uint8{rig.SYN, rig.SYN | rig.ACK, rig.FIN | rig.ACK, rig.FIN | rig.ACK, rig.ACK}},
		} {
			server.group(c.server)
			slow := bystander.query(port)
			for round := range rounds {
				lookup := bystander.query(port + 1)
				for turn, flags := range c.turns {
					for i := range uint16(inFlight) {
						f := flow{client, server, c.protocol, port + i, 53}
						if turn%2 == 1 {
							f = f.reversed()
						}
						f.carry(flags)
					}
				}
				lookup.hear(0)
				if port += inFlight; round%4 == 3 {
					w.age(2 * time.Second)
				}
			}
			slow.hear(0)
			stream.hear(0).send(0)
			if used := len(client.node.Conntrack()); used > capacity*12/16 {
				w.t.Errorf("%+v: the table holds %d entries, so flows that await an answer may go", c, used)
			}
		}
		idle.hear(rig.ACK)
		halfClosed.hear(rig.ACK)
	})
}

func TestEvenlyLoadedPodsLoseNoReply(t *testing.T) {
	const capacity = 1024
	inEachFamily(t, rig.Options{ConntrackEntries: capacity, Untraced: true}, func(w *world, _, _ *pod) {
		pods := w.fillNode()
		for port := range uint16(12) {
			var queries []outbound
			for _, p := range pods {
				queries = append(queries, p.query(port))
			}
			w.age(1500 * time.Millisecond)
			for _, q := range queries {
				q.hear(0)
			}
		}
	})
}

func TestCheapestFlowsAreEvictedFirst(t *testing.T) {
	const capacity = 1024
	onOneNode(t, rig.Options{ConntrackEntries: capacity}, func(w *world, a, b *pod) {
		unpoliced, small := w.add("unpoliced", a.node, "10.0.3.2"), w.add("small", a.node, "10.0.4.2")
		for _, p := range []*pod{a, b, small} {
			p.group(admitsNothing)
		}
		const never = 17
		type watched struct {
			key       bpf.Flow
			sixteenth int
		}
		flows := map[string]watched{}
		watch := func(name string, o outbound, sixteenth int) { flows[name] = watched{o.key(), sixteenth} }

		watch("just answered", a.query(1).hear(0), 13)
		w.age(-time.Hour)
		watch("expired", small.query(2), 8)
		w.age(2 * time.Minute)
		watch("closed", small.connect(3).send(rig.RST), 9)
		watch("unpoliced", unpoliced.query(4), 10)
		watch("finished", a.query(5).hear(0), 11)
		watch("unanswered", a.query(6), 12)
		watch("half answered", a.query(7).send(0).hear(0), 12)
		watch("half open", outbound{a, policy.TCP, 8}.send(rig.SYN).hear(rig.SYN|rig.ACK), 12)
		watch("bare ACKs", outbound{a, policy.TCP, 9}.send(rig.ACK).send(rig.ACK), 12)
		watch("bare FINs", outbound{a, policy.TCP, 10}.send(rig.FIN|rig.ACK).send(rig.FIN|rig.ACK), 12)
		watch("of a small Pod", small.query(11).hear(0), 15)
		watch("established", a.connect(12), never)
		watch("established, unpoliced", unpoliced.connect(13), never)
		watch("half closed", a.connect(14).send(rig.FIN|rig.ACK), never)
		watch("picked up", outbound{a, policy.TCP, 15}.send(rig.ACK).hear(rig.ACK), never)
		reused, stream, pushed := a.query(16).hear(0), a.query(17).hear(0), a.query(18).hear(0)
		w.backdate()
		watch("a port used twice", reused.send(0).hear(0), 12)
		for range 100 {
			stream.send(0)
		}
		watch("stream", stream, never)
		w.age(3 * time.Second)
		watch("sent unasked", pushed.hear(0), never)
		w.age(2 * time.Second)

		closed := flows["closed"].key
		for port, used := uint16(100), len(a.node.Conntrack()); used < capacity; port++ {
			// It stays quiet, but must not expire: that takes only ten seconds, and so may filling the table.
			a.node.SetIdle(closed, 2*time.Second)
			filler := a
			if used >= capacity*14/16 {
				filler = b // a has spent its share.
			}
			filler.connect(port)
			for name, f := range flows {
				if !a.node.Tracks(f.key) {
					equal(w, "sixteenths in use when this flow went: "+name, used*16/capacity, f.sixteenth)
					delete(flows, name)
					used -= 2
				}
			}
			used += 2
		}
		for name, f := range flows {
			equal(w, "sixteenths at which this flow, which stayed, may go: "+name, f.sixteenth, never)
		}
	})
}

func TestFlowsAreEvictedWhoeverTrackedThem(t *testing.T) {
	const capacity = 256
	for name, between := range map[string]func(*pod){
		"an earlier agent":    func(p *pod) { p.node.Restart(); p.w.apply() },
		"a table of old size": func(p *pod) { p.node.Resize(capacity + 2); p.w.apply(); p.sweep() },
	} {
		t.Run(name, func(t *testing.T) {
			w, a, _ := oneNodeIn(t, policy.IPv6, rig.Options{ConntrackEntries: capacity})
			a.group(admitsNothing)
			// The flows of either family must go, or there is no room for the connections.
			for port := range uint16(80) {
				a.in(policy.Families()[port%2]).query(port).hear(0)
			}
			w.age(2 * time.Second)
			between(a)
			for port := range uint16(100) {
				a.in(policy.Families()[port%2]).connect(port)
			}
		})
	}
}

func TestSweptFlowsLeaveRoomInTheQueue(t *testing.T) {
	const capacity = 64
	w, a, _ := oneNode(t, rig.Options{ConntrackEntries: capacity})
	a.group(admitsNothing)
	for port := range uint16(2 * capacity) {
		a.query(port)
		a.node.Forget()
	}
	for port := range uint16(15) {
		a.query(port).hear(0)
	}
	w.age(2 * time.Second)
	for port := range uint16(25) {
		a.connect(port)
	}
}

func TestReplyToAnEvictedFlowSaysSo(t *testing.T) {
	const capacity = 64
	onOneNode(t, rig.Options{ConntrackEntries: capacity}, func(w *world, a, _ *pod) {
		a.group(admitsNothing)
		finished, unanswered := a.query(1).hear(0), a.query(2)
		w.age(2 * time.Second)
		for port := range uint16(capacity / 2) {
			a.query(100 + port)
		}
		equal(w, "warnings before a reply is lost", a.warnings(), "")
		for o, want := range map[outbound]bool{finished: true, unanswered: true, {a, policy.UDP, 3}: false} {
			reply := a.receive(o.answer(0))
			reply.stopsArriving(trace.SGDrop)
			equal(w, fmt.Sprint("conntrack lost the flow from port ", o.port), slices.Contains(reply.reasons(), trace.ConntrackLost), want)
		}
		a.wantWarning("replies denied: 2")
	})
}

func TestQuietConnectionsLastAsLongAsTheAgentSays(t *testing.T) {
	for name, c := range map[string]struct{ set, want bpf.Lifetimes }{
		"by default": {want: bpf.Lifetimes{Established: 24 * time.Hour, HalfClosed: time.Hour}},
		"when set":   {bpf.Lifetimes{Established: 48 * time.Hour, HalfClosed: time.Minute}, bpf.Lifetimes{Established: 48 * time.Hour, HalfClosed: time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			inEachFamily(t, rig.Options{Lifetimes: c.set, Untraced: true}, func(w *world, a, _ *pod) {
				a.group(admitsNothing)
				for last, lifetime := range map[uint8]time.Duration{rig.ACK: c.want.Established, rig.FIN | rig.ACK: c.want.HalfClosed} {
					conn := a.connect(1).send(last)
					w.age(lifetime - 5*time.Second)
					equal(w, "entries near the end", a.sweep(), 2)
					conn.hear(rig.ACK)
					w.age(lifetime + time.Second)
					a.receive(conn.answer(rig.ACK)).stopsArriving(trace.SGDrop)
					equal(w, "entries past the end", a.sweep(), 0)
				}
			})
		})
	}
}
