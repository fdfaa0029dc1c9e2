package frame

import (
	"strings"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// bar is the line that / and : open in place of the footer.
type bar struct {
	sign, hint string
	prompt     *prompt.Prompt
	// typed, if set, is called at each change. An error from accept keeps the bar open.
	typed, accept func(input string) error
	cancel        func()

	err error
	// refused is set when err came from enter, rather than from a term half typed.
	refused bool
}

func (f *Frame) openFilter(filterer view.Filterer) {
	set := func(input string) error { return filterer.SetFilter(strings.TrimSpace(input)) }
	input := filterer.Filter()
	if input != "" {
		input += " "
	}
	f.bar = &bar{
		sign: "/", hint: "tab completes  enter keeps  esc clears",
		prompt: prompt.New(input, filterer.Complete),
		typed:  set,
		accept: func(input string) error {
			err := set(input)
			// Views do not tell their columns, and share those of events where it matters.
			if parsed, _ := event.ParseFilter(input); err == nil && parsed.Caution() != "" {
				f.notice = notice{"! " + parsed.Caution(), screen.Warn, time.Now().Add(2 * noticeFor)}
			}
			return err
		},
		cancel: func() { _ = set("") }, // No filter is always valid.
	}
}

func (f *Frame) typeInBar(key tea.KeyMsg) {
	b := f.bar
	switch {
	case key.Type == tea.KeyEsc:
		b.cancel()
		f.bar = nil
	case key.Type == tea.KeyEnter:
		f.submit()
	case b.prompt.Type(key):
		b.err, b.refused = nil, false
		if b.typed != nil {
			b.err = b.typed(b.prompt.Value())
		}
	}
}

func (f *Frame) submit() {
	b := f.bar
	if b.err, b.refused = b.accept(b.prompt.Value()), true; b.err == nil && f.bar == b {
		f.bar = nil
	}
}

// render puts what can be typed next, or else what is wrong, above the input.
func (b *bar) render(width int) []screen.Line {
	const maxErrorLines = 3
	above := []screen.Line{b.prompt.Choices(width - 2)}
	if b.err != nil && (b.refused || above[0] == nil) {
		above = screen.Wrap(screen.Drop, "✗ "+b.err.Error(), width-2)
		above = above[:min(len(above), maxErrorLines)]
	}
	input := screen.Pad(1).Add(screen.Key, b.sign).Join(b.prompt.Render(width - 2 - len(b.sign)))
	if hint := screen.Text(screen.Dim, b.hint+" "); input.Width()+hint.Width()+2 <= width {
		input = screen.Spread(width, input, hint)
	}
	return append(screen.Indent(1, above), input)
}
