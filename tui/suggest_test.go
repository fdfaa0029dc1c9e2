package tui

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/tui/internal/frame"
)

func TestSuggestionOpensOnADropAndSavesAsYAML(t *testing.T) {
	s, dir := newGuardedShop(t, "api-sg"), t.TempDir()
	c := open(t, s.source, Options{}, func(config *frame.Config) { config.SaveDir = dir })
	c.resize(160, 50)
	s.agents["worker-2"].Emit(s.refusedQuery())
	c.press("2")
	c.sees("✗ drop")
	c.press("N")
	c.sees("Suggested NetworkPolicy for shop/db", "without a stable label")
	c.press("K")
	c.sees("left out flows that were dropped")
	c.press("d")
	c.sees("securityGroupRef: {name: batch-sg}")
	c.press("ctrl-s")
	c.sees("Saved")
	files, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if len(files) != 1 {
		t.Fatalf("saved %q", files)
	}
	if saved, _ := os.ReadFile(files[0]); !strings.HasPrefix(string(saved), "# Seen") || !strings.Contains(string(saved), "- port: 5432") {
		t.Errorf("saved:\n%s", saved)
	}
}
