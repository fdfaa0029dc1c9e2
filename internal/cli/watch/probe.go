package watch

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/trace"
)

// runProbe sends the probe and writes what becomes of it. If a large one vanishes, a small one follows.
func (r *tracing) runProbe(ctx context.Context, source Source, stream *client.Stream, early []client.Update) (Result, error) {
	a, err := r.attempt(ctx, source, stream, r.Selector, early)
	if err != nil {
		return Result{}, err
	}
	if a.Request == nil {
		return Result{}, fmt.Errorf("the probe was sent, but no hook on %s reported it: see 'juneau-top status'", strings.Join(r.session.Nodes.ArmedNodes(), " or "))
	}
	result := Result{Tally: a.Request.Tally(), Sentence: a.Request.Sentence(r.session.Locator(a.Request)), Connection: a.Result, Outcome: a.Sentence}
	switch {
	case !a.Request.Finished:
		result.Tally = journey.Tally{Unknown: 1}
	case a.Result == journey.Connected: // The answer proves that it arrived, seen or not.
		result.Tally = journey.Tally{Passed: 1}
	}
	if a.TrySmall && ctx.Err() == nil {
		small := r.Selector
		small.ProbeSize = 0
		second, err := r.attempt(ctx, source, stream, small, nil)
		if err != nil {
			return Result{}, err
		}
		if more := r.session.Compare(a, second); more != "" {
			result.Outcome += " " + more
		}
	}
	if !a.Done {
		result.Outcome = "The trace ended before the outcome was known. " + result.Sentence
	}
	// The journeys are written only now, when the kernel's drops have joined them.
	if err := r.write(slices.Clone(r.session.Journeys())); err != nil {
		return Result{}, err
	}
	return result, r.Out.Outcome(a.Result, result.Outcome)
}

// attempt sends one probe, and follows the stream until its outcome is known or the trace ends.
func (r *tracing) attempt(ctx context.Context, source Source, stream *client.Stream, s client.Selector, early []client.Update) (a journey.Attempt, err error) {
	if r.probe, err = source.Probe(ctx, s); err != nil {
		return a, err
	}
	err = r.follow(ctx, stream, early, func() bool {
		a = r.session.Attempt(r.probe, time.Now())
		// Unread updates may hold the answer.
		a.Done = a.Done && (len(stream.Updates) == 0 || a.Result == journey.Connected || a.Result == journey.Denied)
		return a.Done
	})
	return a, err
}

// concerns picks the probe and what answers it from the pair's other traffic.
func (r *tracing) concerns(e *nodev1.Event) bool {
	p := r.probe
	// A Service or the way out of a Vpc may replace the source, so there its port must do.
	proxied := r.Selector.ToService != nil || len(r.Selector.FromPod.GetLeasedAddress()) > 0
	f := flow.Unmasqueraded(e)
	from, to := uint32(f.From.Port), uint32(f.To.Port)
	if quoted, ok := flow.Quoted(e); ok {
		return uint32(quoted.From.Port) == p.GetSport()
	}
	switch {
	case trace.Reason(e.GetReason()) == trace.NotIPv4Drop:
		return true // No selector can name such a frame, so every trace shows it.
	case (proxied || bytes.Equal(f.From.Addr.AsSlice(), p.GetSaddr())) && from == p.GetSport() && journey.Resembles(e, p):
		return true
	case proxied && to == p.GetSport():
		return true
	case !bytes.Equal(f.To.Addr.AsSlice(), p.GetSaddr()):
		return false
	}
	return to == p.GetSport() || flow.IsICMPError(e)
}
