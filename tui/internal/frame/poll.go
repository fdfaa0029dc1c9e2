package frame

import (
	"context"
	"time"

	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// frameTime is the least time between two updates from a feed.
	frameTime = 50 * time.Millisecond
	// restFactor keeps a slow poll from using more than a quarter of the time.
	restFactor = 3
)

// onBeat polls the nodes' status and the visible view. The screen is drawn
// once both have answered, or else at the next beat, so an idle console draws
// once a beat.
func (f *Frame) onBeat() {
	f.after(f.config.Beat, f.onBeat)
	if f.awaited > 0 {
		f.stale = true
	}
	if time.Now().After(f.notice.until) {
		f.notice = notice{}
	}
	f.beat++
	beat := f.beat
	answered := func() {
		if beat == f.beat {
			if f.awaited--; f.awaited == 0 {
				f.stale = true
			}
		}
	}

	f.followNodes()
	f.askHome()
	if beat%rehostBeats == 0 {
		f.rehost()
	}
	f.awaited = f.pollStatus(answered)
	if p := f.top(); !p.paused && time.Now().After(p.rested) && f.poll(p, answered) {
		f.awaited++
	}
	if f.awaited == 0 {
		f.stale = true
	}
}

func (f *Frame) drawNow() { f.stale = true }

// poll starts a page's poll, unless one is running, and reports whether it did.
func (f *Frame) poll(p *page, answered func()) bool {
	poller, ok := p.view.(view.Poller)
	if !ok || p.stopPoll != nil {
		return false
	}
	task := poller.Poll()
	if task == nil {
		return false
	}
	ctx, stop := context.WithCancel(f.ctx)
	p.stopPoll, p.changed = stop, false
	began := time.Now()
	f.start(ctx, task, func(apply view.Apply) {
		defer answered()
		if ctx.Err() != nil {
			return
		}
		p.dropPoll()
		p.rested = time.Now().Add(restFactor * time.Since(began))
		if apply != nil {
			apply()
		}
		f.catchUp(p)
	})
	return true
}

// feed starts a page's feed, and polls the page when the feed has news.
func (f *Frame) feed(p *page) {
	streamer, ok := p.view.(view.Streamer)
	if !ok {
		return
	}
	feed := streamer.Stream()
	if feed == nil {
		return
	}
	ctx, stop := context.WithCancel(f.ctx)
	p.stopFeed = stop
	news := make(chan struct{}, 1)
	f.start(ctx, func(ctx context.Context) view.Apply {
		feed(ctx, func() {
			select {
			case news <- struct{}{}:
			default:
			}
		})
		return nil
	}, func(view.Apply) {})
	f.listen(ctx, p, news)
}

func (f *Frame) listen(ctx context.Context, p *page, news <-chan struct{}) {
	f.start(ctx, func(ctx context.Context) view.Apply {
		select {
		case <-news:
		case <-ctx.Done():
		}
		return nil
	}, func(view.Apply) {
		if ctx.Err() == nil {
			p.changed = true
			f.catchUp(p)
			f.after(frameTime, func() { f.listen(ctx, p, news) })
		}
	})
}

func (f *Frame) catchUp(p *page) {
	if p.changed && !p.paused && p == f.top() {
		f.poll(p, f.drawNow)
	}
}
