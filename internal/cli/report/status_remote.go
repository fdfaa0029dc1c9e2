package report

import (
	"time"

	"github.com/charmbracelet/lipgloss"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
)

// remoteStatus is what a node knows of a RemoteCluster.
type remoteStatus struct {
	Name string `json:"name"`
	Pods uint32 `json:"pods"`
	// Synced and Age are absent if the cluster has never been mirrored.
	Synced time.Time `json:"synced_at,omitzero"`
	Age    *int64    `json:"age_seconds,omitempty"`
	Stale  bool      `json:"stale"`
	Fault  string    `json:"fault,omitempty"`
}

func newRemoteStatuses(r *nodev1.StatusResponse) (remotes []remoteStatus) {
	for _, c := range r.GetRemoteClusters() {
		s := remoteStatus{Name: c.GetName(), Pods: c.GetPods(), Stale: c.GetStale(), Fault: c.GetFault()}
		if synced := c.GetSynced(); synced != 0 {
			s.Synced, s.Age = time.Unix(0, synced).UTC(), new(max(r.GetTime()-synced, 0)/int64(time.Second))
		}
		remotes = append(remotes, s)
	}
	return remotes
}

func remoteLines(c *palette, remotes []remoteStatus) []string {
	width := 0
	for _, s := range remotes {
		width = max(width, lipgloss.Width(text.Safe(s.Name)))
	}
	return text.Names(remotes, func(s remoteStatus) string {
		state := "never synced"
		if s.Age != nil {
			state = "synced " + (time.Duration(*s.Age) * time.Second).String() + " ago"
		}
		switch {
		case s.Stale && s.Age != nil:
			state = c.warn.Render("stale: " + state)
		case s.Stale || s.Fault != "":
			state = c.warn.Render(state + ", see problems")
		}
		return pad(text.Safe(s.Name), width) + "  " + text.Count(s.Pods, "Pod") + ", " + state
	})
}
