package watch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	// replyWait is how long a delivered probe waits for its reply to show.
	replyWait = 250 * time.Millisecond
	// armWait is how long the nodes have to arm a trace.
	armWait     = 10 * time.Second
	settleEvery = 50 * time.Millisecond
	// window is how many packets one node's report may lag behind another's.
	window = 1 << 16
)

// Trace is a trace to run.
type Trace struct {
	Selector client.Selector
	// Probe sends one packet, shows only it and its reply, and ends with them.
	Probe bool
	// Timeout counts from when the nodes are armed. Zero means none.
	Timeout time.Duration
	Out     *report.Trace
	Notify  Notify
}

// Run writes journeys until the probe's result is known, the timeout has passed
// or ctx has ended.
func (t Trace) Run(ctx context.Context, cluster *client.Cluster) (Tally, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := cluster.Trace(ctx, t.Selector)
	if err != nil {
		return Tally{}, err
	}
	arming := time.AfterFunc(armWait, func() { cancel(fmt.Errorf("not all were armed within %v", armWait)) })
	nodes, early, err := muster(ctx, stream, t.Notify)
	arming.Stop()
	if err != nil {
		return Tally{}, err
	}
	t.Notify(fmt.Sprintf("trace armed on %s: %s", strings.Join(nodes.nodes(), ", "), t.Selector))
	if stream.Omitted > 0 {
		t.Notify(fmt.Sprintf("covering %s of the %s nodes that these packets can cross: choose others with --node, or more with --max-nodes",
			text.Number(len(stream.Nodes)), text.Number(len(stream.Nodes)+stream.Omitted)))
	}
	if t.Timeout > 0 {
		defer time.AfterFunc(t.Timeout, func() { cancel(context.DeadlineExceeded) }).Stop()
	}

	r := &tracing{Trace: t, nodes: nodes, joiner: journey.NewJoiner(window), locate: nodes.locator(ctx, cluster), explain: closest(ctx, cluster, t.Notify)}
	r.joiner.Follow(t.Selector.NAT())
	if t.Probe {
		if r.probe, err = cluster.Probe(ctx, t.Selector); err != nil {
			return Tally{}, err
		}
	}
	for _, u := range early {
		if err := r.add(u); err != nil {
			return r.tally, err
		}
	}
	if err := errors.Join(r.follow(ctx, stream), r.write(r.joiner.Flush())); err != nil {
		return r.tally, err
	}
	if t.Probe && r.tally.Packets() == 0 {
		return r.tally, fmt.Errorf("the probe was sent, but no hook on %s reported it: see 'juneau-top status'", strings.Join(nodes.nodes(), " or "))
	}
	return r.tally, nil
}

// tracing is a Trace that runs.
type tracing struct {
	Trace
	nodes   *roster
	joiner  *journey.Joiner
	locate  journey.Locator
	explain report.Explainer
	tally   Tally

	probe *nodev1.ProbeResponse
	// giveUp is when to stop waiting for a reply. It is zero until the probe's
	// journey is finished.
	giveUp  time.Time
	replied bool
}

func (r *tracing) follow(ctx context.Context, stream *client.Stream) error {
	tick := time.NewTicker(settleEvery)
	defer tick.Stop()
	for !r.done() {
		var err error
		select {
		case u, ok := <-stream.Updates:
			if !ok && ctx.Err() != nil {
				return nil
			}
			if !ok {
				return r.nodes.failure
			}
			r.nodes.update(u)
			err = r.add(u)
		case now := <-tick.C:
			// A backlog, as behind a slow stdout, may hold the visits that are due.
			if len(stream.Updates) == 0 {
				err = r.write(r.joiner.Settle(now))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *tracing) done() bool {
	if r.giveUp.IsZero() {
		return false
	}
	awaited := func(j *journey.Journey) bool { return j.Reply && !j.Finished }
	return r.replied || !time.Now().Before(r.giveUp) && !slices.ContainsFunc(r.joiner.Journeys(), awaited)
}

func (r *tracing) add(u client.Update) error {
	if r.Probe {
		u.Events = slices.DeleteFunc(u.Events, func(e *nodev1.Event) bool { return !r.concerns(e) })
	}
	if err := r.Out.Losses(u.Node, u.Losses); err != nil {
		return err
	}
	return r.write(r.joiner.Add(u.Node, u.Events, time.Now()))
}

// concerns picks the probe and what answers it from the pair's other traffic.
func (r *tracing) concerns(e *nodev1.Event) bool {
	p := r.probe
	// A Service may masquerade the source, so there its port must do.
	proxied := r.Selector.Destination.Service != nil
	switch {
	case trace.Reason(e.GetReason()) == trace.NotIPv4Drop:
		return true // No selector can name such a frame, so every trace shows it.
	case (proxied || bytes.Equal(e.GetSaddr(), p.GetSaddr())) && e.GetIpId() == p.GetIpId() && e.GetSport() == p.GetSport():
		return true
	case proxied && e.GetDport() == p.GetSport():
		return true
	case !bytes.Equal(e.GetDaddr(), p.GetSaddr()):
		return false
	}
	return e.GetDport() == p.GetSport() || journey.IsICMPError(e)
}

func (r *tracing) write(journeys []*journey.Journey) error {
	for _, j := range journeys {
		switch {
		case !r.Probe:
			r.tally.add(r.verdict(j))
		case j.Is(r.probe):
			r.tally.add(r.verdict(j))
			r.tally.Sentence = j.Sentence(r.locate)
			r.giveUp = time.Now()
			if r.tally.Passed > 0 {
				r.giveUp = r.giveUp.Add(replyWait)
			}
		case j.Reply:
			r.replied = true
		}
	}
	defer journey.Release(journeys)
	return r.Out.Journeys(journeys, r.locate, r.explain)
}

func (r *tracing) verdict(j *journey.Journey) journey.Fate {
	o := j.Outcome()
	switch {
	case o.Unwatched(r.locate):
		return journey.Underway
	case o.Fate == journey.Forwarded && !j.Reply && r.Selector.Isolated():
		// The address led out of the Vpc, and so not to the Pod that was meant.
		return journey.Dropped
	}
	return o.Fate
}
