package tracing

import (
	"context"
	"fmt"
	"io"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/journey/pcap"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// captureKey starts or ends a capture. That is a second trace beside the one on the
// screen, so the nodes copy no bytes until it is asked for.
func (s *session) captureKey() keys.Binding {
	if s.stopCapture != nil {
		return keys.Bind("W", "end pcap", "end the capture, and save it", s.stopCapture)
	}
	return keys.Bind("W", "pcap", "capture headers as pcapng", s.startCapture).If(s.Selector != nil && !view.Recorded(s.console)).Minor()
}

func (s *session) startCapture() {
	source, selector := s.console.Source(), *s.Selector
	selector.Capture = client.Headers
	options := pcap.Options{Filter: s.filter, MiB: pcap.DefaultMiB, Duration: pcap.DefaultDuration}
	s.console.Notify("Capturing from now on. Press W to end it.")
	s.stopCapture = s.console.Record("pcapng", func(ctx context.Context, create view.Create) view.Apply {
		var path string
		options.Open = func() (out io.WriteCloser, err error) {
			out, path, err = create()
			return out, err
		}
		summary, err := pcap.Follow(ctx, source, selector, options)
		return func() {
			s.stopCapture = nil
			if err != nil {
				s.console.Fail(fmt.Errorf("capture: %w", err))
				return
			}
			s.console.Notify(fmt.Sprintf("Saved %v, in %s", summary, path))
		}
	})
}
