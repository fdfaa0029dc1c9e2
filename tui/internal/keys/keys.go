// Package keys keeps a key, its help and its handler together, so that the help
// and the footer cannot disagree with what a key does.
package keys

import (
	"cmp"
	"slices"
	"strings"
)

// Binding is one action and the keys that run it.
type Binding struct {
	// Keys are named as the help shows them: "j", "ctrl-f", "space", "↓".
	Keys []string
	// Help is the line in the help.
	Help string
	// Hint, if set, is the word or two in the footer.
	Hint string
	// Do is nil while the action does not apply. The key is then left to later
	// bindings, and the footer omits it.
	Do func()
	// Spare hints are the first to leave a narrow footer.
	Spare bool
}

// Bind returns a binding for keys, which are separated by spaces.
func Bind(keys, hint, help string, do func()) Binding {
	return Binding{Keys: strings.Fields(keys), Hint: hint, Help: help, Do: do}
}

// Minor returns the binding with Spare set.
func (b Binding) Minor() Binding {
	b.Spare = true
	return b
}

// If returns the binding, switched off unless it applies.
func (b Binding) If(applies bool) Binding {
	if !applies {
		b.Do = nil
	}
	return b
}

// Press runs the first binding that applies to key, and reports whether there was one.
func Press(bindings []Binding, key string) bool {
	for _, b := range bindings {
		if b.Do != nil && slices.Contains(b.Keys, key) {
			b.Do()
			return true
		}
	}
	return false
}

// Name turns bubbletea's name for a key into the one that bindings use.
func Name(key string) string {
	return cmp.Or(names[key], strings.ReplaceAll(key, "+", "-"))
}

var names = map[string]string{" ": "space", "up": "↑", "down": "↓", "left": "←", "right": "→", "pgdown": "pgdn", "+": "+"}

// Moves returns the keys that move through a list. The ends are reached with a
// step of ±far.
func Moves(page int, move func(step int)) []Binding {
	by := func(step int) func() { return func() { move(step) } }
	page = max(page, 1)
	return []Binding{
		Bind("j ↓", "", "down (or the wheel)", by(1)),
		Bind("k ↑", "", "up", by(-1)),
		Bind("ctrl-f pgdn", "", "a page down", by(page)),
		Bind("ctrl-b pgup", "", "a page up", by(-page)),
		Bind("g home", "", "to the top", by(-far)),
		Bind("G end", "", "to the bottom", by(far)),
	}
}

// far is a step longer than any list.
const far = 1 << 30
