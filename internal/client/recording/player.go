package recording

import (
	"context"
	"errors"
	"io"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
)

// Player answers what a client.Cluster does, as the nodes did at its Clock's
// time. It is safe for concurrent use, and holds nothing that needs closing.
type Player struct {
	// Cluster reaches the snapshots. The Player has its own streams, which keep
	// the order between nodes.
	*client.Cluster
	*Clock
	tape *tape
}

// Open loads a recording and starts its clock. It fails as NewReader does; a
// recording that ends early opens, and has a Flaw.
func Open(ctx context.Context, in io.Reader) (*Player, error) {
	t, err := load(in, maxTape)
	if err != nil {
		return nil, err
	}
	p := &Player{tape: t, Clock: newClock(time.Unix(0, t.start), time.Duration(t.end-t.start), time.Now)}
	var routes []client.Route
	for _, node := range t.header.GetNodes() {
		a := &agent{node: node, tape: t, clock: p.Clock}
		routes = append(routes, client.Route{Node: node, Open: func() (client.Conn, error) { return a, nil }})
	}
	p.Cluster, err = client.Connect(ctx, t.header.GetTarget(), routes)
	return p, err
}

// Flaw returns ErrCut or ErrDamaged if the recording ends early.
func (p *Player) Flaw() error { return p.tape.flaw }

// Only narrows the Player to the named nodes. The result shares its Clock.
func (p *Player) Only(nodes ...string) (*Player, error) {
	cluster, err := p.Cluster.Only(nodes...)
	if err != nil {
		return nil, err
	}
	return &Player{Cluster: cluster, Clock: p.Clock, tape: p.tape}, nil
}

// Probe always fails.
func (*Player) Probe(context.Context, client.Selector) (*nodev1.ProbeResponse, error) {
	return nil, errors.New("this is a recording: a probe needs live nodes")
}
