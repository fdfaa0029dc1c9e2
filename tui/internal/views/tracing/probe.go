package tracing

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// probing is a session's probes.
type probing struct {
	probes []*nodev1.ProbeResponse
	// wantProbe is a probe that waits for the nodes to be armed, and sought one whose outcome is awaited.
	wantProbe bool
	sought    *nodev1.ProbeResponse
	// selectProbe says that the cursor is to move to the sought probe once it shows.
	selectProbe bool
	// outcomes holds what became of each probe, by the number of its packet.
	outcomes map[int]outcome

	// size is that of the probes to send, or zero for the smallest.
	size uint32
	// sizePrompt is set while a size is typed.
	sizePrompt *prompt.Prompt
}

// outcome is a [journey.Attempt] that is done, in values that never change.
type outcome struct {
	result   journey.Result
	sentence string
	advice   []string
	trySmall bool
}

func (o outcome) lines(width int) []screen.Line {
	return append(screen.Wrap(o.style(), o.sentence, width), wrapAll(o.advice, width)...)
}

func (o outcome) style() screen.Style {
	switch o.result {
	case journey.Connected:
		return screen.Pass
	case journey.Unknown:
		return screen.Warn
	default:
		return screen.Drop
	}
}

func (s *session) sendProbe() {
	// The probe would pass unseen, so it waits for the trace.
	if s.wantProbe = !s.allArmed(); !s.wantProbe {
		s.send(s.size, true)
	}
}

func (s *session) send(size uint32, selected bool) {
	source := s.console.Source()
	selector, picks, err := s.Selector.Picked()
	if err != nil {
		s.console.Fail(err)
		return
	}
	if len(picks) > 0 {
		s.console.Notify("Probing " + selector.Source() + " → " + selector.Destination())
	}
	selector.ProbeSize = size
	s.console.Go(func(ctx context.Context) view.Apply {
		sent, err := source.Probe(ctx, selector)
		return func() {
			if err != nil {
				s.console.Fail(err)
				return
			}
			s.probes, s.sought, s.selectProbe = append(s.probes[max(len(s.probes)-keptPackets, 0):], sent), sent, selected
			// Its events may have come before this answer.
			s.console.Go(s.poll())
		}
	})
}

// noteProbe takes what a snapshot says of the sought probe. If a large one has vanished, a small one follows.
func (s *session) noteProbe(p *packet, o *outcome) {
	// The kernel's drop may have joined a packet that is already selected.
	if s.selectProbe || s.pinned != nil && s.pinned.Number == p.Number {
		s.pinned, s.selectProbe = p, false
	}
	if o == nil {
		return
	}
	if s.outcomes == nil || len(s.outcomes) >= keptPackets {
		s.outcomes = map[int]outcome{}
	}
	s.outcomes[p.Number], s.sought = *o, nil
	if o.trySmall {
		s.send(0, false)
	}
}

func (s *session) askSize() { s.sizePrompt = prompt.New("", nil) }

func (s *session) sizeBindings() []keys.Binding {
	return []keys.Binding{
		keys.Bind("enter", "probe", "send a probe of this size", func() {
			size, err := parseSize(s.sizePrompt.Value())
			if err != nil {
				s.console.Fail(err)
				return
			}
			s.size, s.sizePrompt = size, nil
			s.sendProbe()
		}),
		keys.Bind("esc", "back", "keep the size", func() { s.sizePrompt = nil }),
	}
}

func parseSize(input string) (uint32, error) {
	if input = strings.TrimSpace(input); input == "" {
		return 0, nil
	}
	size, err := strconv.ParseUint(input, 10, 32)
	if err != nil || size == 0 || size > client.MaxProbeSize {
		return 0, fmt.Errorf("%q is no size: type a number of bytes up to %d, such as 1500", input, client.MaxProbeSize)
	}
	return uint32(size), nil
}

func (s *session) typeSize(key tea.KeyMsg) bool {
	if s.sizePrompt == nil || key.Type == tea.KeyEnter || key.Type == tea.KeyEsc {
		return false
	}
	s.sizePrompt.Type(key)
	return true
}

func (s *session) drawSizePrompt(width int) screen.Line {
	label := screen.Text(screen.Accent, " Probe size in bytes (empty for the smallest): ")
	return label.Join(s.sizePrompt.Render(max(width-label.Width(), 1)))
}
