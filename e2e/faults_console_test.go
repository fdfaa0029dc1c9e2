//go:build linux

package e2e

import (
	"slices"
	"strings"
	"testing"
)

// TestThreeKeysExplainAFaultThatNoTraceWasArmedFor has one lab for all faults, so a filter picks each
// one's rows. The three keys are those that lead to the only drop of a quieter cluster.
func TestThreeKeysExplainAFaultThatNoTraceWasArmedFor(t *testing.T) {
	t.Parallel()
	faults := slices.DeleteFunc(faultScenes(), func(f faultScene) bool { return len(f.words) == 0 })
	l := startFaults(t, faults...)
	l.nftIn("node/worker-2", "table ip calico {\n}")
	for _, f := range faults {
		f.provoke(l)
	}
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			l, words := &testLab{l.Lab, t}, f.words
			if f.name == "firewall-far" {
				// The agent looks for other engines only now and then.
				eventually(t, "Calico to be named", func() bool {
					f.provoke(l)
					return strings.Contains(l.top("events", "--filter", "pod="+f.client()), "Calico")
				})
				words = append(words, ", while forwarding. Calico also enforces policy there.")
			}
			c := l.openConsole()
			c.sees("3/3 nodes")
			// The sentence must fit one line, for its words to be found.
			check(t, c.terminal.Resize(240, 24))
			c.press("2", "/pod="+f.client(), "Enter")
			// The screen from before the filter has the other faults' drops.
			c.sees("pod="+f.client(), "✗ drop…"+f.client())
			c.press("d", "Enter")
			c.sees(strings.Join(words, "…"), "Packet at")
		})
	}
}
