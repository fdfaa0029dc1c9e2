//go:build linux

package node_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/dns"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

var resolved = netip.MustParseAddr("198.51.100.7")

// watchDNS never runs its watcher, so only a call reads the ring.
func (p *pod) watchDNS() *dns.Watcher {
	watcher, err := dns.Open(p.node.Datapath)
	p.w.check(err)
	p.w.t.Cleanup(func() { watcher.Close() })
	return watcher
}

// lookup returns the packets of a query for a name, and of its answer.
func (f flow) lookup(name string) (query, answer rig.Packet) {
	full := dnsmessage.MustNewName(name + ".")
	m := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: full, Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}}}
	pack := func(p rig.Packet) rig.Packet {
		data, err := m.Pack()
		f.client.w.check(err)
		if f.protocol == policy.TCP {
			p.Payload = binary.BigEndian.AppendUint16(nil, uint16(len(data)))
		}
		p.Payload = append(p.Payload, data...)
		return p
	}
	query, m.Response = pack(f.packet()), true
	m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: full, Class: dnsmessage.ClassINET}, Body: &dnsmessage.AResource{A: resolved.As4()}}}
	return query, pack(f.answer())
}

func (f flow) resolve(name string) {
	query, answer := f.lookup(name)
	f.client.send(f.server, query.Frame()).passes()
	f.server.send(f.client, answer.Frame()).passes()
}

func (w *world) failedLookups(watcher *dns.Watcher, want ...string) {
	w.t.Helper()
	failed, err := watcher.Expire(bpfmap.Now() + time.Minute)
	w.check(err)
	var got []string
	for _, f := range failed {
		got = append(got, f.Name+" "+event.CauseName(f.Cause))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		w.t.Errorf("the failed lookups are %q, want %q", got, want)
	}
}

func TestNameIsKnownAsSoonAsItsAnswerHasPassed(t *testing.T) {
	story := func(w *world, a, b *pod) {
		watcher := a.watchDNS()
		for _, protocol := range []policy.Protocol{policy.UDP, policy.TCP} {
			f := a.dial(b, protocol, 53).open()
			// The flow is established, and is judged again in between, so any other would take a lane.
			for i, name := range []string{"first.example", "second.example", "third.example"} {
				if i == 1 {
					a.group(admits(protocol, 80))
				}
				f.resolve(name)
				equal(w, "the client's name", watcher.Name(a.endpoint(), resolved), name)
			}
		}
		a.dial(b, policy.UDP, 54).resolve("other-port.example")
		equal(w, "the name after a lookup on another port", watcher.Name(a.endpoint(), resolved), "third.example")
		if a.node == b.node {
			equal(w, "the server's name", watcher.Name(b.endpoint(), resolved), "")
		}
		w.failedLookups(watcher)
	}
	t.Run("enforcing", func(t *testing.T) { everywhere(t, story) })
	t.Run("observing", func(t *testing.T) { inEachFamily(t, rig.Options{Observe: true, Untraced: true}, story) })
}

func TestLookupThatPolicyDropsNamesNothing(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Untraced: true})
	watcher := a.watchDNS()
	query, answer := a.dial(b, policy.UDP, 53).lookup("answer.example")
	a.send(b, query.Frame()).passes()
	a.group(admitsNothing + sealed)
	equal(w, "the answer is dropped", b.send(a, answer.Frame()).dropped, true)

	a.group(admitsAll + sealed)
	query, answer = flow{a, b, policy.UDP, 40001, 53}.lookup("query.example")
	equal(w, "the query is dropped", a.send(b, query.Frame()).dropped, true)
	b.send(a, answer.Frame()).passes()

	equal(w, "the name", watcher.Name(a.endpoint(), resolved), "")
	w.failedLookups(watcher, "answer.example dns_dropped", "query.example dns_dropped")
}

func TestFloodOfQueriesLeavesRoomForOtherPodsAndBlamesNoServer(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Untraced: true})
	watcher := a.watchDNS()
	flood, _ := b.dial(a, policy.UDP, 53).lookup("flood.example")
	b.node.Time(b.node.Datapath.PodEgress, b.id(), flood.Frame())
	// A signal makes the flood start over, so the hook is asked how long it was.
	sent, err := counter.Read(b.node.Datapath, b.endpoint(), bpf.HookPodEgress)
	w.check(err)
	a.dial(b, policy.UDP, 53).resolve("quiet.example")
	unanswered, _ := a.dial(b, policy.UDP, 53).lookup("unanswered.example")
	a.send(b, unanswered.Frame()).passes()

	equal(w, "the quiet Pod's name", watcher.Name(a.endpoint(), resolved), "quiet.example")
	w.failedLookups(watcher, "unanswered.example no_answer")
	counts, err := watcher.Counts()
	w.check(err)
	equal(w, "queries read and missed", counts.Queries+counts.Missed, sent.Bytes/uint64(len(flood.Frame()))+2)
	equal(w, "the flood overran its share of the ring", counts.Missed > 0, true)
}

func TestIgnoredDNSIsNotCopied(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{IgnoreDNS: true})
	watcher := a.watchDNS()
	a.dial(b, policy.UDP, 53).resolve("secret.example")
	equal(w, "the name", watcher.Name(a.endpoint(), resolved), "")
}
