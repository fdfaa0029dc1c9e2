package tui

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muesli/termenv"

	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
	"github.com/juneau-top/juneau-top/tui/internal/views/fragments"
)

var update = flag.Bool("update", false, "rewrite the golden screens in testdata")

func TestEveryViewMatchesItsGoldenScreens(t *testing.T) {
	for look, profile := range map[string]termenv.Profile{"colour": termenv.ANSI256, "plain": termenv.Ascii} {
		for _, tab := range tabs() {
			t.Run(tab.Name+"/"+look, func(t *testing.T) {
				t.Parallel()
				name := strings.ToLower(tab.Name)
				c := openStill(t, tab, "", func(config *frame.Config) { config.Theme = screen.NewTheme(profile, true) })
				c.matches(name+"-80x24", look)
				c.resize(200, 60)
				c.matches(name+"-200x60", look)
				c.resize(80, 24)
				c.press("enter")
				c.matches(name+"-enter-80x24", look)
			})
		}
	}
}

func TestLongIPv6AddressesMatchTheirGoldenScreens(t *testing.T) {
	for _, tab := range tabs() {
		if !slices.Contains([]string{"Conntrack", "Fragments", "Policy"}, tab.Name) {
			continue
		}
		t.Run(tab.Name, func(t *testing.T) {
			t.Parallel()
			source, opts := newStill(t, tab, "")
			s := source.shop
			flows := slices.Concat(connection(s.web, s.api, 8080, shopEpoch), connection(s.web, s.api, 8080, shopEpoch))
			for i := range len(flows) / 2 {
				flows[i].ipv6 = true
			}
			s.setMap(conntrack.Map, flows)
			s.setMap(fragments.Map, flows[:1])
			for _, pod := range source.model.Pods {
				pod.Addresses = append(pod.Addresses, longIPv6(pod.IPv4()))
			}
			c := open(t, source, opts, func(config *frame.Config) {
				config.Start, config.Theme = tab.Name, screen.NewTheme(termenv.Ascii, true)
			})
			name := "ipv6-" + strings.ToLower(tab.Name)
			c.matches(name+"-80x24", "plain")
			c.resize(200, 60)
			c.matches(name+"-200x60", "plain")
		})
	}
}

// matches waits for a golden screen. A file spells each style as «its SGR
// parameters», except that a plain one holds text alone.
func (c *console) matches(name, look string) {
	c.t.Helper()
	current := func() string {
		painted, _ := c.drawn()
		var b strings.Builder
		for line := range strings.SplitSeq(painted, "\n") {
			line = colours.ReplaceAllStringFunc(line, func(sequence string) string {
				parameters := sequence[2 : len(sequence)-1]
				if look == "plain" && strings.Trim(parameters, "0127;") == "" && !strings.Contains(parameters, "10") {
					return "" // Bold, faint and reverse are no colours.
				}
				return "«" + parameters + "»"
			})
			b.WriteString(strings.TrimRight(line, " ") + "\n")
		}
		return b.String()
	}
	path := filepath.Join("testdata", "golden", name+"."+look+".txt")
	if *update {
		c.rest(25)
		if err := os.WriteFile(path, []byte(current()), 0o644); err != nil {
			c.t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		c.t.Fatalf("%v: go test ./tui -run Golden -update writes it", err)
	}
	c.until(path+", which go test ./tui -run Golden -update rewrites", func() bool { return current() == string(want) })
}
