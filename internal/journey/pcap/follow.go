package pcap

import (
	"context"
	"errors"
	"time"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/journey"
)

// Follow captures with a trace of its own, until ctx ends or a bound is reached.
// It fails, and opens no file, if no node begins to capture.
func Follow(ctx context.Context, tracer client.Tracer, selector client.Selector, options Options) (Summary, error) {
	const window, settleEvery = 1 << 14, 100 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, session := NewWriter(options), journey.NewSession(window)
	stream, err := session.Open(ctx, tracer, selector)
	if err != nil {
		return Summary{}, err
	}
	write := func(journeys []*journey.Journey) error {
		defer journey.Release(journeys)
		return w.Write(journeys, session.Locator, time.Now())
	}

	// No events come before a node is armed.
	for len(session.Nodes.ArmedNodes()) == 0 {
		u, ok := <-stream.Updates
		if !ok {
			return Summary{}, errors.New("it ended before any node had begun")
		}
		w.Add(u)
		if session.Add(u, time.Now()); len(w.summary.Absent) == len(stream.Nodes) && u.Err != nil {
			return Summary{}, &client.NodeError{Node: u.Node, Err: u.Err}
		}
	}
	if err := w.Start(selector, time.Now()); err != nil {
		return Summary{}, err
	}
	tick := time.NewTicker(settleEvery)
	defer tick.Stop()
	for open := true; open && err == nil && !w.Done(); {
		var u client.Update
		select {
		case u, open = <-stream.Updates:
			w.Add(u)
			err = write(session.Add(u, time.Now()))
		case now := <-tick.C:
			err = write(session.Settle(now))
		}
	}
	if err == nil {
		err = write(session.Flush())
	}
	err = errors.Join(err, w.Close())
	return w.Summary(), err
}
