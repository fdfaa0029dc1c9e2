package recording

import (
	"context"
	"errors"
	"io"
	"sync"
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

// Scoped narrows the Player as [client.Cluster.Scoped] does. The result shares its Clock.
func (p *Player) Scoped(ctx context.Context, scope *client.Scope) (*Player, error) {
	cluster, err := p.Cluster.Scoped(ctx, scope)
	if err != nil {
		return nil, err
	}
	return &Player{Cluster: cluster, Clock: p.Clock, tape: p.tape}, nil
}

// Probe always fails.
func (*Player) Probe(context.Context, client.Selector) (*nodev1.ProbeResponse, error) {
	return nil, errors.New("this is a recording: a probe needs live nodes")
}

// Clock is the position in a recording. It stops at the end, and is safe for
// concurrent use.
type Clock struct {
	start  time.Time
	length time.Duration
	wall   func() time.Time

	mu sync.Mutex
	// position is where the clock was at the wall time since.
	position time.Duration
	since    time.Time
	speed    float64
	paused   bool
}

func newClock(start time.Time, length time.Duration, wall func() time.Time) *Clock {
	return &Clock{start: start, length: length, wall: wall, since: wall(), speed: 1}
}

// lock brings the position up to date, and returns the function that unlocks.
func (c *Clock) lock() func() {
	c.mu.Lock()
	now := c.wall()
	if !c.paused {
		c.position += min(time.Duration(float64(now.Sub(c.since))*c.speed), c.length-c.position)
	}
	c.since = now
	return c.mu.Unlock
}

// Now is the time at which the current position was recorded.
func (c *Clock) Now() time.Time { return c.start.Add(c.Position()) }

// Length is how long the recording is.
func (c *Clock) Length() time.Duration { return c.length }

// Position is how far the recording has played.
func (c *Clock) Position() time.Duration {
	defer c.lock()()
	return c.position
}

// Seek moves to a position, or to the nearer end. Streams that are open do not
// go back: open them again.
func (c *Clock) Seek(to time.Duration) {
	defer c.lock()()
	c.position = min(max(to, 0), c.length)
}

// Speed is how many seconds play in one.
func (c *Clock) Speed() float64 {
	defer c.lock()()
	return c.speed
}

// SetSpeed takes a positive speed.
func (c *Clock) SetSpeed(speed float64) {
	defer c.lock()()
	c.speed = speed
}

// Paused reports whether the clock was stopped with SetPaused.
func (c *Clock) Paused() bool {
	defer c.lock()()
	return c.paused
}

// SetPaused stops or starts the clock.
func (c *Clock) SetPaused(paused bool) {
	defer c.lock()()
	c.paused = paused
}
