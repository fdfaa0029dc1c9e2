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
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	// replyWait is how long a delivered probe waits for its reply to show.
	replyWait = 250 * time.Millisecond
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
}

// Run writes journeys until the probe's result is known, the timeout has passed
// or ctx has ended.
func (t Trace) Run(ctx context.Context, source Source) (Result, error) {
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
	t.Notify(fmt.Sprintf("trace armed on %s: %s", strings.Join(nodes.ArmedNodes(), ", "), t.Selector))
	if stream.Omitted > 0 {
		t.Notify(fmt.Sprintf("covering %s of the %s nodes that these packets can cross: choose others with --node, or more with --max-nodes",
			text.Number(len(stream.Nodes)), text.Number(len(stream.Nodes)+stream.Omitted)))
	}
	if t.Timeout > 0 {
		defer time.AfterFunc(t.Timeout, func() { cancel(context.DeadlineExceeded) }).Stop()
	}

	if t.Probe {
		if r.probe, err = source.Probe(ctx, t.Selector); err != nil {
			return Result{}, err
		}
	}
	for _, u := range early {
		if err := r.add(u); err != nil {
			return Result{}, err
		}
	}
	err = errors.Join(r.follow(ctx, stream), r.write(r.session.Flush()))
	if !t.Probe {
		r.result.Tally = r.session.Tally
	} else if err == nil && r.result.Tally.Packets() == 0 {
		err = fmt.Errorf("the probe was sent, but no hook on %s reported it: see 'juneau-top status'", strings.Join(r.session.Nodes.ArmedNodes(), " or "))
	}
	return r.result, err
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
	result  Result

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
				return r.session.Nodes.Failure()
			}
			announce(u, r.Notify)
			err = r.add(u)
		case now := <-tick.C:
			err = r.write(r.session.Settle(now))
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
	return r.replied || !time.Now().Before(r.giveUp) && !slices.ContainsFunc(r.session.Journeys(), awaited)
}

func (r *tracing) add(u client.Update) error {
	if r.Probe {
		u.Events = slices.DeleteFunc(u.Events, func(e *nodev1.Event) bool { return !r.concerns(e) })
	}
	if err := r.Out.Losses(u.Node, u.Losses); err != nil {
		return err
	}
	return r.write(r.session.Add(u, time.Now()))
}

// concerns picks the probe and what answers it from the pair's other traffic.
func (r *tracing) concerns(e *nodev1.Event) bool {
	p := r.probe
	// A Service may masquerade the source, so there its port must do.
	proxied := r.Selector.ToService != nil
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
	return e.GetDport() == p.GetSport() || flow.IsICMPError(e)
}

func (r *tracing) write(journeys []*journey.Journey) error {
	for _, j := range journeys {
		switch {
		case !r.Probe:
		case j.Is(r.probe):
			r.result.Tally.Add(r.session.Fate(j))
			r.result.Sentence = j.Sentence(r.session.Locator(j))
			r.giveUp = time.Now()
			if r.result.Tally.Passed > 0 {
				r.giveUp = r.giveUp.Add(replyWait)
			}
		case j.Reply:
			r.replied = true
		}
	}
	defer journey.Release(journeys)
	return r.Out.Journeys(journeys, r.session.Locator, r.explain)
}

// Expectation is the verdict that every packet of a trace should get.
type Expectation string

// The zero Expectation is met by anything.
const (
	Allow Expectation = "allow"
	Drop  Expectation = "drop"
)

// ErrUnexpected is returned when a packet's verdict is not the one expected.
var ErrUnexpected = errors.New("unexpected verdict")

// Check returns ErrUnexpected if any packet met another fate, and another error
// if the trace saw no verdict to compare. A packet that went missing meets
// neither expectation: it did not arrive, and no policy stopped it.
func (expected Expectation) Check(t journey.Tally) error {
	met := t.Passed
	if expected == Drop {
		met = t.Dropped
	}
	switch {
	case expected == "":
		return nil
	case met < t.Packets()-t.Unknown:
		return fmt.Errorf("%w: expected %s, saw %v", ErrUnexpected, expected, t)
	case met == 0:
		return fmt.Errorf("no verdict to compare with %s: %v", expected, t)
	}
	return nil
}
