//go:build linux

package neighbour

import (
	"fmt"
	"sync"
	"time"

	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// maxSilence is many times the interval at which the installer reports.
const maxSilence = 30 * time.Second

// Installer tells whether the runtime runs juneau-cni, from what the plugin's installer
// reports and from the Pods that start. It says nothing on a node where no installer has
// ever reported. The zero value is ready, and is safe for concurrent use.
type Installer struct {
	mu      sync.Mutex
	heard   time.Time
	problem string
	// earlier holds the veths that there were when the plugin was last added or run.
	// Any later Pod should have met it. It is nil until the next report without a problem.
	earlier map[int]bool
}

// Report records the installer's problem, which is empty if it has none.
func (i *Installer) Report(problem string, now time.Time) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.heard, i.problem = now, problem
	if problem != "" {
		i.earlier = nil
	} else if i.earlier == nil {
		links, err := veth.List()
		if err != nil {
			return err
		}
		i.earlier = map[int]bool{}
		for _, link := range links {
			i.earlier[link.Index] = true
		}
	}
	return nil
}

// PluginRan records that the runtime does run the plugin.
func (i *Installer) PluginRan() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.earlier = nil
}

// Check returns why new Pods may start without the plugin, or nil.
func (i *Installer) Check(endpoints []*enforce.Endpoint, now time.Time) error {
	const effect = "may not be in the live CNI chain, so new Pods can start before their policy is in force"
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case i.problem != "":
		return fmt.Errorf("%s: %s", effect, i.problem)
	case !i.heard.IsZero() && now.Sub(i.heard) > maxSilence:
		return fmt.Errorf("%s: its installer has stopped reporting: see container install-cni", effect)
	}
	for _, ep := range endpoints {
		if i.earlier != nil && ep.Pod != nil && ep.Link.Sandbox == (veth.Sandbox{}) && !i.earlier[ep.Link.Index] {
			return fmt.Errorf("%s: Pod %s started without it after it was installed: "+
				"see that volumes cni-conf and cni-bin are the runtime's folders", effect, ep.Name)
		}
	}
	return nil
}
