package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
)

const (
	minRetry = 100 * time.Millisecond
	maxRetry = time.Second
	// streamBuffer is how many batches wait for the reader. Past it the nodes
	// queue, and count what they then lose.
	streamBuffer = 64
)

// State is a change in a node's part of a stream.
type State int

// A node's first Update is Armed, Away or Failed.
const (
	// Unchanged marks an Update that only carries data.
	Unchanged State = iota
	// Armed says that the node has begun to send its events, or its trace.
	Armed
	// Away says that the node cannot be reached. The stream keeps trying.
	Away
	// Back says that a node that was Away is armed again.
	Back
	// Failed says that the node refused the request. It is the node's last Update.
	Failed
	// Left says that the target no longer has the node. It is the last Update too.
	Left
)

// Update is news from one node. An Update that changes the State may carry data too.
type Update struct {
	Node  string
	State State
	// Err is the cause of Away and Failed.
	Err error
	// Time is when the update reached this machine, or in a recording the recorder.
	Time   time.Time
	Events []*nodev1.Event
	Losses []*nodev1.Loss
	// Backlog marks the beginning and the end of the node's history. An older agent marks neither.
	Backlog nodev1.Backlog
	// Packets holds the bytes at the events' visits, for a trace that captures.
	Packets []*nodev1.Packet
	// Selector is set, with no Node, when what a trace follows has changed. News has a line for each Pod that came or went.
	Selector *Selector
	News     []string
}

// Lost returns how many events the update reports as lost.
func (u Update) Lost() (count uint64) {
	for _, loss := range u.Losses {
		count += loss.GetCount()
	}
	return count
}

// States holds each node's latest change of State, without its data.
type States map[string]Update

// Record notes an update's change of State, if it has one.
func (s States) Record(u Update) {
	if u.State == Left {
		delete(s, u.Node)
	} else if u.State != Unchanged {
		s[u.Node] = Update{Node: u.Node, State: u.State, Err: u.Err}
	}
}

// Armed reports whether a node is sending its events.
func (s States) Armed(node string) bool { return s[node].State == Armed || s[node].State == Back }

// ArmedNodes returns the nodes that are Armed, sorted.
func (s States) ArmedNodes() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(node string) bool { return !s.Armed(node) })
}

// Failure returns the refusal of the first node by name that has Failed, or nil.
func (s States) Failure() error {
	for _, node := range slices.Sorted(maps.Keys(s)) {
		if s[node].State == Failed {
			return &NodeError{Node: node, Err: s[node].Err}
		}
	}
	return nil
}

// Stream merges the Updates of several nodes, each node's in order.
type Stream struct {
	// Nodes names the nodes that take part at first. One that joins later begins with an Update, as they do.
	Nodes []string
	// Omitted counts the nodes that a trace would also arm, but for the limit.
	Omitted int
	// Updates is closed once the context has ended or every node has Failed or Left.
	Updates <-chan Update
	// Note, if set, says why a trace has only the steps that ordinary events report.
	Note string
	// Knowledge is set for a trace whose ends other Pods may join.
	Knowledge func() Knowledge
}

// States returns the stream's nodes as they are before their first Update.
func (s *Stream) States() States {
	states := States{}
	for _, node := range s.Nodes {
		states[node] = Update{Node: node}
	}
	return states
}

// subscription is one node's part of a stream, across reconnections.
type subscription interface {
	open(context.Context, session) (receiver[*nodev1.EventBatch], error)
	// admit removes the events that were delivered before. Times are the node's.
	admit([]*nodev1.Event) []*nodev1.Event
}

// merge streams from the covered nodes, and from those that join them.
func (c *Cluster) merge(ctx context.Context, subscribe func() subscription) *Stream {
	c = c.Current()
	updates, ended := make(chan Update, streamBuffer), make(chan struct{})
	started, running := map[*node]bool{}, 0
	start := func(nodes []*node) {
		for _, n := range nodes {
			if !started[n] {
				started[n] = true
				running++
				f := &follower{node: n, subscription: subscribe(), updates: updates, next: Armed}
				go func() {
					f.run(ctx)
					ended <- struct{}{}
				}()
			}
		}
	}
	start(c.nodes)
	go func(c *Cluster) {
		defer close(updates)
		for running > 0 {
			select {
			case <-ended:
				running--
			case <-c.outdated():
			}
			c = c.Current()
			start(c.nodes)
		}
	}(c)
	return &Stream{Nodes: c.Nodes(), Updates: updates}
}

// follower keeps one node subscribed, and reconnects when its stream breaks.
type follower struct {
	node         *node
	subscription subscription
	updates      chan<- Update
	// next is the State that the next batch announces.
	next State
}

func (f *follower) run(ctx context.Context) {
	for retry := minRetry; ; retry = min(2*retry, maxRetry) {
		err := f.node.explain(f.receive(ctx))
		if ctx.Err() != nil {
			return
		}
		if f.node.left.Load() {
			f.send(ctx, Update{Node: f.node.name(), State: Left})
			return
		}
		if IsRefusal(err) {
			f.send(ctx, Update{Node: f.node.name(), State: Failed, Err: err})
			return
		}
		if f.next != Back {
			f.send(ctx, Update{Node: f.node.name(), State: Away, Err: err})
			f.next, retry = Back, minRetry
		}
		f.node.forgetClock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry):
		}
	}
}

// receive forwards batches until the stream breaks, and says why it did.
func (f *follower) receive(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := f.node.open(ctx)
	if err != nil {
		return err
	}
	stream, err := f.subscription.open(ctx, s)
	if err != nil {
		return err
	}
	err = drain(stream, func(batch *nodev1.EventBatch) error {
		event.AddCauses(batch.GetEvents()...)
		u := Update{Node: s.node, State: f.next, Events: f.subscription.admit(batch.GetEvents()), Losses: batch.GetLosses(), Backlog: batch.GetBacklog()}
		for _, e := range u.Events {
			e.Time = s.local(e.GetTime())
		}
		if capture, ok := stream.(*captureReceiver); ok {
			u.Packets = capture.packets
		}
		f.next = Unchanged
		if u.State != Unchanged || len(u.Events) > 0 || len(u.Losses) > 0 || u.Backlog == nodev1.Backlog_BACKLOG_ENDS {
			f.send(ctx, u)
		}
		return nil
	})
	if err == nil {
		return &callError{code: codes.Unavailable, cause: errors.New("the agent ended the stream")}
	}
	return err
}

func (f *follower) send(ctx context.Context, u Update) {
	u.Time = time.Now()
	select {
	case f.updates <- u:
	case <-ctx.Done():
	}
}

// IsRefusal reports whether trying again would meet the same answer.
func IsRefusal(err error) bool {
	code := status.Code(err)
	return code == codes.InvalidArgument || code == codes.Unimplemented || code == codes.PermissionDenied ||
		code == codes.Unauthenticated || errors.Is(err, errNeedRoot)
}
