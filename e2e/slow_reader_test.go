//go:build linux

package e2e

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// tally is a reader of events, and what it has been told.
type tally struct {
	stream grpc.ServerStreamingClient[nodev1.EventBatch]
	giveUp context.CancelFunc
	// visits holds the events received. One that came twice would count once.
	visits map[uint64]bool
	lost   int
}

func (l *testLab) tally(node string) *tally {
	l.t.Helper()
	ctx, giveUp := context.WithCancel(l.t.Context())
	l.t.Cleanup(giveUp)
	conn := l.dialAgent(node)
	l.t.Cleanup(func() { conn.Close() })
	stream, err := nodev1.NewNodeClient(conn).Events(ctx, &nodev1.EventsRequest{Follow: true})
	check(l.t, err)
	_, err = stream.Recv() // The first batch says that the subscription stands.
	check(l.t, err)
	return &tally{stream: stream, giveUp: giveUp, visits: map[uint64]bool{}}
}

// readUpTo reads until that many events are accounted for, and no more may be.
func (r *tally) readUpTo(t *testing.T, emitted int) {
	t.Helper()
	defer time.AfterFunc(patience, r.giveUp).Stop()
	for len(r.visits)+r.lost != emitted {
		batch, err := r.stream.Recv()
		for _, e := range batch.GetEvents() {
			r.visits[e.GetVisit()] = true
		}
		for _, loss := range batch.GetLosses() {
			r.lost += int(loss.GetCount())
		}
		if err != nil || len(r.visits)+r.lost > emitted {
			t.Fatalf("received %d and lost %d of %d: %v", len(r.visits), r.lost, emitted, err)
		}
	}
}

// L5
func TestReaderThatStopsIsToldWhatItLostAndOthersLoseNothing(t *testing.T) {
	t.Parallel()
	const node = "worker-1"
	l := startLab(t, pod("a/client", node, "security-groups: mute")+
		object("SecurityGroup", "mute", "vpc: default, egress: []")+pod("a/server", node), "--event-rate=1000000")
	conn, err := l.dial("udp", "a/client", "a/server", 53, patience)
	check(t, err)
	stopped, quick := l.tally(node), l.tally(node)

	// One packet first: a burst would overflow the queue of those that wait for ARP.
	say(t, conn, "x")
	quick.readUpTo(t, 1)
	// Together more than a reader's queue holds, and each far less.
	const bursts, burst = 10, 10_000
	sent := 1
	for range bursts {
		for range burst {
			say(t, conn, "x")
		}
		sent += burst
		quick.readUpTo(t, sent)
	}
	stopped.readUpTo(t, sent)
	if quick.lost != 0 || stopped.lost == 0 {
		t.Errorf("the quick reader lost %d and the stopped one %d, want none and some", quick.lost, stopped.lost)
	}

	// It has caught up, so it misses nothing more. A loss counted twice would show here too.
	received := len(stopped.visits)
	say(t, conn, "x")
	sent++
	if stopped.readUpTo(t, sent); len(stopped.visits) != received+1 {
		t.Error("the reader that resumed lost the next event")
	}

	status := l.nodeStatus(node)
	var dropped, lost uint64
	for _, endpoint := range status.GetEndpoints() {
		dropped += endpoint.GetDrops()[303]
	}
	for _, loss := range status.GetLosses() {
		lost += loss.GetCount()
	}
	if int(dropped) != sent || int(lost) != stopped.lost {
		t.Errorf("status has %d drops and %d lost, want %d and %d", dropped, lost, sent, stopped.lost)
	}
	t.Logf("of %d events, the stopped reader received %d and lost %d", sent, len(stopped.visits), stopped.lost)
}
