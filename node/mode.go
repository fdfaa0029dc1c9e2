//go:build linux

package node

import (
	"time"

	"github.com/juneau-top/juneau-top/node/internal/epoch"
)

// Mode says whether a node lets pass what policy denies, and why.
type Mode struct {
	// BreakGlass is when the function of that name put the node into audit mode, or zero.
	BreakGlass time.Time
	// Audit is set by Config.Audit or the label on the Node.
	Audit bool
}

// ReadMode returns the mode in the maps pinned in pinDir.
func ReadMode(pinDir string) (mode Mode, err error) {
	mode.BreakGlass, mode.Audit, err = epoch.PinnedMode(pinDir)
	return mode, err
}

// BreakGlass puts the node in audit mode at once, or with false takes that back.
// It needs no agent, and lasts as long as the maps pinned in pinDir.
func BreakGlass(pinDir string, broken bool) error { return epoch.SwitchMode(pinDir, broken) }
