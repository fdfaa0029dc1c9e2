package tui

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
	"github.com/juneau-top/juneau-top/tui/internal/views/fragments"
)

// busyShop has a flow on one node and an older one across both.
func busyShop(t *testing.T) (*shop, *console) {
	s := newShop(t)
	s.setMap(conntrack.Map, connection(s.web, s.api, 8080, shopEpoch), connection(s.api, s.db, 5432, shopEpoch-1))
	c := open(t, s.source, Options{})
	c.press("4")
	c.sees("juneau-top demo 2/2 nodes epoch 14 0 pkt/s 0 drops/s 0 lost ● live", "[4 Conntrack]", "8 entries")
	return s, c
}

func TestEveryPageFitsEverySizeWhateverTheNames(t *testing.T) {
	const hostile = "\x1b[2J\x1b]0;x\a日本語👩‍👧\u009b"
	for _, tab := range tabs() {
		t.Run(tab.Name, func(t *testing.T) {
			c := openStill(t, tab, hostile+strings.Repeat("界\r\n\u202e", 40))
			// The harness checks each frame.
			resize := func() {
				for _, size := range [][2]int{{1, 1}, {39, 9}, {40, 10}, {57, 13}, {80, 24}, {200, 60}} {
					c.resize(size[0], size[1])
				}
			}
			resize()
			c.sees("["+tab.Key+" "+tab.Name+"]", `\x1b[2J`)
			for _, key := range []string{"enter", "?", "n", "/", ":"} {
				resize()
				c.press(key)
				c.rest(5)
				resize()
				c.press("esc")
			}
		})
	}
}

func TestHelpListsTheKeysOfTheViewUnderIt(t *testing.T) {
	_, c := busyShop(t)
	c.resize(200, 60)
	c.press("?")
	c.sees("In this view Everywhere Views", "H cycle the hook", "ctrl-s save the view")
	c.press("?")
	c.sees("8 entries")
}

func TestCommandBarTakesViewAndMapNames(t *testing.T) {
	_, c := busyShop(t)
	c.press(":ipv4_frag_map", "enter")
	c.sees("[5 Frags]")
	c.press(":epohcs", "enter")
	c.sees(`unknown view "epohcs": did you mean epochs?`)
	c.press("ctrl-u", "ep", "tab", "enter")
	c.sees("[6 Epochs]")
	c.press(":q", "enter")
	<-c.done
}

func TestOnlyTheVisibleViewIsPolled(t *testing.T) {
	s, c := busyShop(t)
	c.press("5")
	polled := func(times int) {
		want := s.dumped(fragments.Map) + times
		c.until("more polls", func() bool { return s.dumped(fragments.Map) >= want })
	}
	polled(3)
	before := s.dumped(conntrack.Map)
	polled(5)
	if after := s.dumped(conntrack.Map); after != before {
		t.Errorf("the hidden view was polled %d times", after-before)
	}
}

func TestPausedViewHoldsItsRowsAndStillFilters(t *testing.T) {
	s, c := busyShop(t)
	c.press("space")
	s.setMap(conntrack.Map, connection(s.batch, s.db, 22, shopEpoch))
	s.agents["worker-2"].Stop()
	c.sees("1/2 nodes…paused")
	c.press("/port=8080", "enter")
	c.sees("4 of 8 entries")
	c.press("esc", "space")
	c.sees("shop/batch → shop/db tcp/22")
}

func TestNodeThatIsAwayShowsAsStaleAndComesBack(t *testing.T) {
	s, c := busyShop(t)
	s.agents["worker-2"].Stop()
	c.sees("1/2 nodes…○ stale", "worker-2 is stale, last seen", "8 entries")
	s.agents["worker-2"].Start(t)
	c.sees("2/2 nodes…● live")
}

func TestPickingANodeNarrowsTheView(t *testing.T) {
	_, c := busyShop(t)
	c.press("n", "j", "enter")
	c.sees("1 of 2 nodes", "Conntrack 2 entries")
	c.press("n", "a")
	c.sees("2/2 nodes", "Conntrack 8 entries")
}

func TestCopySendsTheRowToTheClipboard(t *testing.T) {
	_, c := busyShop(t)
	c.press("c")
	c.sees("Copied")
	c.mu.Lock()
	defer c.mu.Unlock()
	encoded, ok := strings.CutPrefix(strings.TrimSuffix(c.terminal.String(), "\a"), "\x1b]52;c;")
	row, err := base64.StdEncoding.DecodeString(encoded)
	if !ok || err != nil || !strings.HasPrefix(string(row), "shop/api → shop/db\ttcp/5432\t10.0.0.3:40000") {
		t.Errorf("the terminal got %q, which holds %q", c.terminal.String(), row)
	}
}

func TestSaveWritesTheFilteredRowsAndReplacesNoFile(t *testing.T) {
	_, c := busyShop(t)
	c.press("/port=8080", "enter")
	c.sees("4 of 8")
	c.press("ctrl-s", "ctrl-s", "q")
	<-c.done
	files, err := filepath.Glob(filepath.Join(c.saveDir, "juneau-top-conntrack-*.csv"))
	if err != nil || len(files) != 2 {
		t.Fatalf("saved %v, %v", files, err)
	}
	saved, err := os.ReadFile(files[0])
	if err != nil || strings.Count(string(saved), "\n") != 5 || strings.Count(string(saved), "10.0.0.3:8080") != 4 {
		t.Errorf("saved %q, %v", saved, err)
	}
}

func TestSaveThatFailsSaysWhy(t *testing.T) {
	_, c := busyShop(t)
	if err := os.Remove(c.saveDir); err != nil {
		t.Fatal(err)
	}
	c.press("ctrl-s")
	c.sees("✗ save: open")
}
