package tracing

import (
	"context"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// ruling is the packets of a kind that one epoch judged.
type ruling struct {
	kind  kind
	epoch uint32
}

func (p *packet) ruling() ruling { return ruling{p.kind, p.Denial().Event.GetEpoch()} }

// explain asks for the rule that came closest to allowing the selected packet,
// once for each ruling.
func (s *session) explain() {
	p := s.selected()
	if p == nil {
		return
	}
	e := p.Denial().Event
	if _, asked := s.closest[p.ruling()]; asked || !why.DefaultDeny(e) {
		return
	}
	if len(s.closest) >= keptPackets {
		clear(s.closest)
	}
	s.closest[p.ruling()] = ""
	source := view.Answering(s.console)
	s.console.Go(func(ctx context.Context) view.Apply {
		model, err := source.Model(ctx, why.Pods(e)...)
		if err != nil {
			// The next poll asks again.
			return func() { delete(s.closest, p.ruling()) }
		}
		sentence := why.Closest(model, e)
		return func() { s.closest[p.ruling()] = sentence }
	})
}
