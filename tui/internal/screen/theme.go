package screen

import (
	"io"
	"strings"

	"github.com/charmbracelet/lipgloss"
	"github.com/charmbracelet/x/ansi"
	"github.com/muesli/termenv"

	"github.com/juneau-top/juneau-top/internal/text"
)

// Style says what text means; the theme decides how that looks. Colour must
// never be the only sign of anything, so pair a style with a word or a symbol.
type Style uint8

// The styles.
const (
	Plain Style = iota
	Dim
	Strong
	Border
	Heading
	Accent
	Key
	Pass
	Drop
	Warn
	Caret
	styles

	// selected marks any style as being under the cursor.
	selected Style = 1 << 4
)

// Theme turns styles into escape sequences.
type Theme struct {
	sequences [selected + styles]struct{ open, close string }
}

// NewTheme returns the theme for a terminal. Without colours it still has bold,
// faint and reverse video, which NO_COLOR allows.
func NewTheme(colours termenv.Profile, dark bool) *Theme {
	renderer := lipgloss.NewRenderer(io.Discard)
	renderer.SetColorProfile(min(colours, termenv.ANSI))
	rich := colours < termenv.ANSI

	// The 16 colours are the user's own, chosen to suit their background.
	colour := func(basic, onDark, onLight string) lipgloss.TerminalColor {
		switch {
		case colours == termenv.Ascii || !rich && basic == "":
			return lipgloss.NoColor{}
		case !rich:
			return lipgloss.Color(basic)
		case dark:
			return lipgloss.Color(onDark)
		}
		return lipgloss.Color(onLight)
	}
	plain := renderer.NewStyle()
	accent := plain.Foreground(colour("6", "81", "25"))
	looks := [styles]lipgloss.Style{
		Plain:   plain,
		Dim:     plain.Foreground(colour("", "246", "242")).Faint(!rich),
		Strong:  plain.Bold(true),
		Border:  plain.Foreground(colour("", "240", "248")).Faint(!rich),
		Heading: plain.Foreground(colour("", "110", "24")).Bold(true),
		Accent:  accent,
		Key:     accent.Bold(true),
		Pass:    plain.Foreground(colour("2", "114", "28")),
		Drop:    plain.Foreground(colour("1", "203", "160")).Bold(true),
		Warn:    plain.Foreground(colour("3", "221", "130")),
		Caret:   plain.Reverse(true),
	}

	t := &Theme{}
	for i, look := range looks {
		underCursor := plain.Reverse(true).Bold(look.GetBold())
		if rich {
			underCursor = look.Background(colour("", "237", "254"))
		}
		t.learn(Style(i), look)
		t.learn(Style(i)|selected, underCursor)
	}
	return t
}

// learn caches a style's escape sequences, since a frame has thousands of spans and
// lipgloss would work them out anew for each.
func (t *Theme) learn(style Style, look lipgloss.Style) {
	s := &t.sequences[style]
	s.open, s.close, _ = strings.Cut(look.Render("x"), "x")
}

// Paint returns lines as terminal output, none of them wider than width.
func (t *Theme) Paint(lines []Line, width int) string {
	painted := make([]string, len(lines))
	for i, line := range lines {
		// Spans that each fit may still join into a wider character.
		painted[i] = ansi.Truncate(t.paint(line.Cut(width)), width, "")
	}
	return strings.Join(painted, "\n")
}

func (t *Theme) paint(line Line) string {
	var b strings.Builder
	style := Plain
	for _, span := range line {
		if span.Style != style && span.Text != "" {
			b.WriteString(t.sequences[style].close)
			style = span.Style
			b.WriteString(t.sequences[style].open)
		}
		b.WriteString(text.Safe(span.Text))
	}
	b.WriteString(t.sequences[style].close)
	return b.String()
}
