package view

import (
	"cmp"
	"context"
	"fmt"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// Source is all that the console knows of a cluster, so a recording can stand
// in for live nodes. Its methods are those of client.Cluster, and it is safe for
// concurrent use. Name, Nodes, Now and Only do not block.
type Source interface {
	Name() string
	Nodes() []string
	Now() time.Time
	Only(nodes ...string) (Source, error)

	client.StatusReader
	client.MapReader
	client.PolicyReader
	client.EventReader
	client.FlowReader
	client.Tracer
}

// Bounded is a Source whose Nodes may be only some of those that it can reach.
type Bounded interface {
	// Known names them all. Only takes any of them.
	Known() []string
	// Covering puts the named nodes among its Nodes, in place of others.
	Covering(nodes ...string) Source
}

// Changing is a Source whose nodes join and leave. Its streams follow them by themselves.
type Changing interface {
	// Current returns the Source with the nodes of now, and whether any has come or gone. It does not block.
	Current() (Source, bool)
}

// Scoper is a Source that can narrow its events and dumps to some Pods, as a client.Cluster does.
type Scoper interface {
	Source
	Scope() *client.Scope
	Scoped(context.Context, *client.Scope) (Scoper, error)
	Hosts(context.Context) ([]string, error)
}

// Scope returns what the console is narrowed to, or nil. Events, dumps and the nodes' statuses
// come narrowed. A view that lists the Pods of a model leaves out the others itself.
func Scope(c Console) *client.Scope { return ScopeOf(c.Source()) }

// ScopeOf returns what a source is narrowed to, or nil.
func ScopeOf(source Source) *client.Scope {
	switch source := source.(type) {
	case Scoper:
		return source.Scope()
	case withStatus:
		return ScopeOf(source.Source)
	}
	return nil
}

// NoPods says why a list of Pods is empty.
func NoPods(c Console) screen.Empty {
	if scope := Scope(c); scope != nil {
		return screen.Empty{Why: fmt.Sprintf("No Pod of the scope %s runs on these nodes", scope), Advice: "Press F to change the scope, or n to pick other nodes."}
	}
	return screen.Empty{Why: "No Pod runs on these nodes", Advice: "Press n to pick other nodes."}
}

// Answering returns the console's source without the nodes that are away, so
// that one which hangs does not hold up the others. If all are away it keeps them.
func Answering(c Console) Source {
	var up []string
	source := withStatus{Source: c.Source()}
	for _, node := range c.Nodes() {
		source.statuses = append(source.statuses, cmp.Or(node.Whole, node.Status))
		if node.Err == nil {
			up = append(up, node.Name)
		}
	}
	if only, err := c.Source().Only(up...); err == nil {
		source.Source = only
	}
	return source
}

// withStatus is a Source whose models know what the nodes' statuses add to the objects.
type withStatus struct {
	Source
	statuses []*nodev1.StatusResponse
}

func (s withStatus) Model(ctx context.Context, pods ...string) (*policy.Model, error) {
	model, err := s.Source.Model(ctx, pods...)
	if err != nil {
		return nil, err
	}
	return why.WithStatus(model, s.statuses), nil
}

// Player is a Source that plays a recording. Its streams start with all that was
// recorded up to now, and none of its own methods blocks.
type Player interface {
	Source
	// Caption says what the recording is of. Flaw says what it lacks, if anything.
	Caption() string
	Flaw() string

	Length() time.Duration
	Position() time.Duration
	Seek(to time.Duration)
	Speed() float64
	SetSpeed(float64)
	Paused() bool
	SetPaused(bool)
}

// Recorded reports whether the console plays a recording, and so can send nothing.
func Recorded(c Console) bool {
	_, recorded := c.Source().(Player)
	return recorded
}

// InPast reports whether the user has gone back in time.
func InPast(c Console) bool { return !c.Period().Until.IsZero() }

// Node is what the console last heard of a node.
type Node struct {
	Name string
	// Status is the latest answer and Previous the one before it, to take rates
	// from. Either may be nil.
	Status, Previous *nodev1.StatusResponse
	// Whole is Status with the Pods outside the scope too.
	Whole *nodev1.StatusResponse
	// Seen is when Status came.
	Seen time.Time
	// Err says why the node is away. Status is then stale.
	Err error
}

// Rate returns how fast a counter of the node's endpoints grows, per second.
// Endpoints that came or went between the two answers do not disturb it.
func (n Node) Rate(counter func(*nodev1.Endpoint) uint64) float64 {
	elapsed := time.Duration(n.Status.GetTime() - n.Previous.GetTime())
	if n.Err != nil || n.Previous == nil || elapsed <= 0 {
		return 0
	}
	before := make(map[uint32]uint64, len(n.Previous.GetEndpoints()))
	for _, e := range n.Previous.GetEndpoints() {
		before[e.GetId()] = counter(e)
	}
	var grown uint64
	for _, e := range n.Status.GetEndpoints() {
		if was, ok := before[e.GetId()]; ok {
			grown += max(counter(e), was) - was
		}
	}
	return float64(grown) / elapsed.Seconds()
}

// Packets counts what has entered an endpoint's two hooks.
func Packets(e *nodev1.Endpoint) uint64 {
	return e.GetReasons()[uint32(trace.EnterPodEgress)] + e.GetReasons()[uint32(trace.EnterPodIngress)]
}

// Drops counts what an endpoint's hooks have dropped, for any reason.
func Drops(e *nodev1.Endpoint) (n uint64) {
	for _, count := range e.GetDrops() {
		n += count
	}
	return n
}

// Epochs returns the epoch of each picked node.
func Epochs(c Console) map[string]uint32 {
	epochs := map[string]uint32{}
	for _, node := range c.Nodes() {
		epochs[node.Name] = node.Status.GetEpoch()
	}
	return epochs
}

// ChangeLine names a changed object, after a sign for what became of it.
func ChangeLine(change *nodev1.Change) screen.Line {
	sign := screen.Text(screen.Warn, "~ ")
	if op := change.GetOperation(); op == nodev1.Operation_OPERATION_ADDED {
		sign = screen.Text(screen.Pass, "+ ")
	} else if op == nodev1.Operation_OPERATION_REMOVED {
		sign = screen.Text(screen.Drop, "- ")
	}
	return sign.AddName(screen.Plain, change.GetObject())
}

// Version returns a text that changes with any picked node's epoch or revision.
func Version(c Console) string {
	return text.Join(c.Nodes(), "\n", func(n Node) string { return fmt.Sprintln(n.Name, n.Status.GetEpoch(), n.Status.GetRevision()) })
}
