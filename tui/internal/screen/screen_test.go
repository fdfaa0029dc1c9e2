package screen_test

import (
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"github.com/muesli/termenv"
	"pgregory.net/rapid"

	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

func TestNoTextIsWiderThanItsRoomOrReachesTheTerminalAsAControl(t *testing.T) {
	theme := screen.NewTheme(termenv.Ascii, true)
	pieces := rapid.SampledFrom([]string{"a", " ", "界", "👩‍👩‍👧", "é", "\u0301", "❤", "\ufe0f", "\x1b[2J", "\x9b", "\n", "\t", "\u202e", "\xff"})
	rapid.Check(t, func(t *rapid.T) {
		var line screen.Line
		for _, piece := range rapid.SliceOf(pieces).Draw(t, "pieces") {
			line = line.Add(screen.Plain, piece)
		}
		width := rapid.IntRange(2, 30).Draw(t, "width")
		lines := append(screen.Wrap(screen.Plain, line.String(), width), line, line.Fit(width))
		for painted := range strings.SplitSeq(theme.Paint(lines, width), "\n") {
			if ansi.StringWidth(painted) > width || strings.ContainsFunc(painted, unicode.IsControl) {
				t.Fatalf("painted %q in %d cells", painted, width)
			}
		}
		if got := line.Fit(width).Width(); got != width {
			t.Fatalf("fitted to %d cells, want %d", got, width)
		}
	})
}

func TestThemeUsesOnlyWhatTheTerminalHas(t *testing.T) {
	line := screen.Text(screen.Drop, "drop").Add(screen.Dim, "dim")
	for colours, allowed := range map[termenv.Profile]string{termenv.Ascii: `[0127]`, termenv.ANSI: `[0127]|3[1-6]`} {
		painted := screen.NewTheme(colours, true).Paint([]screen.Line{line, line.Select()}, 80)
		sequence := regexp.MustCompile("\x1b\\[((" + allowed + ");?)+m")
		if rest := sequence.ReplaceAllString(painted, ""); rest != "dropdim\ndropdim" || !strings.Contains(painted, "7m") {
			t.Errorf("profile %s paints %q", colours.Name(), painted)
		}
	}
}

func TestAmountsAndAgesReadShort(t *testing.T) {
	for _, c := range [][2]string{
		{screen.Short(0), "0"}, {screen.Short(0.4), "0.4"}, {screen.Short(999), "999"}, {screen.Short(12400), "12.4k"},
		{screen.Short(999999), "1.0M"},
		{screen.Age(-time.Second), "0s"}, {screen.Age(125 * time.Second), "2m05s"}, {screen.Age(74 * time.Hour), "3d02h"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
