//go:build linux

package installer

import (
	"fmt"
	"path/filepath"
	"time"
)

const (
	// settled is how long an edit has to last before it counts as accepted.
	settled = 5 * time.Second
	// freeRewrites lets a primary write its file a few times as it starts.
	freeRewrites = 5
	// Further rewrites are followed by a pause, which doubles from the first to the longest.
	firstPause, longestPause = time.Second, 16 * time.Second
)

// rewrites notices another installer that undoes every edit, and slows this one down.
type rewrites struct {
	// count is the number of edits since one last settled.
	count int
	pause time.Duration
	// resumed is when the pause after the latest edit ends.
	resumed time.Time
}

// note records one look at the configuration, and returns how long to pause before the next.
func (r *rewrites) note(now time.Time, wrote bool) time.Duration {
	if now.Sub(r.resumed) > settled {
		*r = rewrites{}
	}
	if !wrote {
		return 0
	}
	if r.count++; r.count > freeRewrites {
		r.pause = min(max(2*r.pause, firstPause), longestPause)
	}
	r.resumed = now.Add(r.pause)
	return r.pause
}

// conflict returns an error while edits of the file at path do not last.
func (r *rewrites) conflict(path string) error {
	if r.pause == 0 || path == "" {
		return nil
	}
	return fmt.Errorf("another program keeps taking the plugin out of %s: let it share the folder, with cni.exclusive=false if it is Cilium", filepath.Base(path))
}
