package watch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/journey/pcap"
	"github.com/juneau-top/juneau-top/internal/text"
)

const (
	// armWait is how long the nodes have to arm a trace.
	armWait = 10 * time.Second
	// modelWait is how long a drop waits for the objects that explain it.
	modelWait   = 2 * time.Second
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
	// Pcap, if set, gets the packets of a Selector that captures, and may end the trace.
	Pcap *pcap.Writer
}

// Source is what a Trace asks of a cluster.
type Source interface {
	client.Tracer
	client.PolicyReader
	Only(nodes ...string) (*client.Cluster, error)
}

// Result is what a Trace saw.
type Result struct {
	// Tally counts every packet, or of a probing trace only the probe.
	Tally journey.Tally
	// Sentence says what became of the probe.
	Sentence string
	// Connection is what became of the probe's connection.
	Connection journey.Result
	// Outcome says that in words. Without a probe, it may say that only large packets are lost.
	Outcome string
}

// Run writes journeys until the probe's result is known, the timeout has passed
// or ctx has ended.
func (t Trace) Run(ctx context.Context, source Source) (_ Result, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &tracing{Trace: t, session: journey.NewSession(window), explain: explainer(ctx, source, t.Notify)}
	stream, err := r.session.Open(ctx, source, t.Selector)
	if err != nil {
		return Result{}, err
	}
	arming := time.AfterFunc(armWait, func() { cancel(fmt.Errorf("not all were armed within %v", armWait)) })
	nodes, early, err := awaitNodes(ctx, stream, t.Notify)
	arming.Stop()
	if err != nil {
		return Result{}, err
	}
	if t.Pcap != nil {
		if err := t.Pcap.Start(t.Selector, time.Now()); err != nil {
			return Result{}, err
		}
		defer func() {
			if closeErr := t.Pcap.Close(); err == nil {
				err = closeErr
			}
		}()
	}
	t.Notify(fmt.Sprintf("trace armed on %s: %s", strings.Join(nodes.ArmedNodes(), ", "), t.Selector))
	if stream.Omitted > 0 {
		t.Notify(fmt.Sprintf("covering %s of the %s nodes that these packets can cross: choose others with --node, or more with --max-nodes",
			text.Number(len(stream.Nodes)), text.Number(len(stream.Nodes)+stream.Omitted)))
	}
	if t.Timeout > 0 {
		defer time.AfterFunc(t.Timeout, func() { cancel(context.DeadlineExceeded) }).Stop()
	}

	if t.Probe {
		return r.runProbe(ctx, source, stream, early)
	}
	err = errors.Join(r.follow(ctx, stream, early, func() bool { return false }), r.write(r.session.Flush()))
	return Result{Tally: r.session.Tally, Outcome: r.session.LatestSizeFinding()}, err
}

// explainer names the closest rule of a denial, and warns once if it cannot.
func explainer(ctx context.Context, source Source, notify Notify) report.Explainer {
	closest := journey.Closest{}
	return func(denial journey.Outcome) string {
		if pods, fetch := closest.Ask(denial); fetch {
			// The last packets are written after the trace has ended.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), modelWait)
			defer cancel()
			model, err := source.Model(ctx, pods...)
			if err != nil {
				notify("warning: cannot name the closest rule: " + err.Error())
				return ""
			}
			// Only its status tells a node that observes from one in audit mode.
			if node, err := source.Only(denial.Node); err == nil && denial.Event.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT {
				model = why.WithStatus(model, node.Status(ctx).Values())
			}
			closest.Put(denial, model)
		}
		return closest.Rule(denial)
	}
}

// tracing is a Trace that runs.
type tracing struct {
	Trace
	session *journey.Session
	explain report.Explainer
	// probe is the latest that was sent.
	probe *nodev1.ProbeResponse
}

// follow takes the early updates and then the stream's, until done or the end of the trace.
func (r *tracing) follow(ctx context.Context, stream *client.Stream, early []client.Update, done func() bool) error {
	for _, u := range early {
		if err := r.add(u); err != nil {
			return err
		}
	}
	tick := time.NewTicker(settleEvery)
	defer tick.Stop()
	for !done() && (r.Pcap == nil || !r.Pcap.Done()) {
		var err error
		select {
		case u, ok := <-stream.Updates:
			if !ok && ctx.Err() != nil {
				return nil
			}
			if !ok {
				return r.session.Nodes.Failure()
			}
			announce(u, r.Notify)
			if u.State == client.Armed && !r.session.Nodes.Armed(u.Node) {
				r.Notify("now also tracing on " + u.Node)
			}
			err = r.add(u)
		case now := <-tick.C:
			err = r.finished(r.session.Settle(now))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *tracing) add(u client.Update) error {
	if r.Probe {
		u.Events = slices.DeleteFunc(u.Events, func(e *nodev1.Event) bool { return !r.concerns(e) })
	}
	if r.Pcap != nil {
		r.Pcap.Add(u)
	}
	if err := r.Out.Losses(u.Node, u.Losses); err != nil {
		return err
	}
	return r.finished(r.session.Add(u, time.Now()))
}

// finished writes journeys as they finish. A probe's wait for its outcome.
func (r *tracing) finished(journeys []*journey.Journey) error {
	if r.Probe {
		return nil
	}
	return r.write(journeys)
}

func (r *tracing) write(journeys []*journey.Journey) error {
	defer journey.Release(journeys)
	if r.Pcap != nil {
		if err := r.Pcap.Write(journeys, r.session.Locator, time.Now()); err != nil {
			return err
		}
	}
	return r.Out.Journeys(journeys, r.session.Locator, func(o journey.Outcome) string {
		if o.Fate == journey.Missing {
			return r.session.SizeFinding(o)
		}
		return r.explain(o)
	})
}
