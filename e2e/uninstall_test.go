//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/juneau-top/juneau-top/internal/install"
)

func TestUninstallRemovesTheHistoryAndNothingBesideIt(t *testing.T) {
	t.Parallel()
	l := startLab(t, pod("shop/web", "n"))
	env, err := l.Environment(t.Context(), "node/n")
	check(t, err)
	dir := env[install.HistoryDirVariable]
	files := func() int {
		entries, _ := os.ReadDir(dir) // It may not be there yet.
		return len(entries)
	}
	eventually(t, "history in "+dir, func() bool { return files() > 0 })
	check(t, l.KillAgent(t.Context(), "n"))
	notes := filepath.Join(dir, "notes")
	check(t, os.WriteFile(notes, nil, 0o600))

	l.top("lab", "exec", "node/n", "--", "juneau-node", "uninstall")
	if _, err := os.Stat(notes); err != nil || files() != 1 {
		t.Errorf("%d files are left, want only the notes: %v", files(), err)
	}
}
