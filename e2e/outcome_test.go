//go:build linux

package e2e

import (
	"slices"
	"testing"
)

func TestTopSaysWhereAndWhyForEachFault(t *testing.T) {
	t.Parallel()
	faults := slices.DeleteFunc(faultScenes(), func(f faultScene) bool { return len(f.words) == 0 })
	l := startFaults(t, faults...)
	for _, f := range faults {
		f.provoke(l)
	}
	c := l.openConsole()
	c.sees("Failing lately")
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			c := console{c.terminal, t}
			defer c.press("Escape")
			c.press("/", "C-u", "pod="+f.client(), "Enter")
			c.sees("1 of ")
			c.press("Enter")
			c.sees(f.client() + " 10.")
			for _, words := range f.words {
				c.sees(words)
			}
		})
	}
}
