package fit

import (
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/juneau-top/juneau-top/internal/text"
)

// Apart shortens names that [Name] makes alike. It keeps the words in which they differ,
// and as much of their common end as then fits in width cells.
func Apart(names []string, width int) []string {
	if fitted, ok := addressesApart(names, width); ok {
		return fitted
	}
	words := make([][]string, len(names))
	for i, name := range names {
		words[i] = wordsOf(text.Safe(name))
	}
	// Each name keeps a word, even one that is the start of another.
	shared := func(word func([]string) string) bool {
		return !slices.ContainsFunc(words, func(w []string) bool { return len(w) < 2 || word(w) != word(words[0]) })
	}
	var lead, end string
	for len(words) > 0 && shared(func(w []string) string { return w[0] }) {
		lead = gap
		for i, w := range words {
			words[i] = w[1:]
		}
	}
	for len(words) > 0 && shared(func(w []string) string { return w[len(w)-1] }) {
		end = words[0][len(words[0])-1] + end
		for i, w := range words {
			words[i] = w[:len(w)-1]
		}
	}
	fitted := make([]string, len(names))
	for i, w := range words {
		own := strings.Join(w, "")
		if lead != "" {
			own = own[1:]
		}
		own = lead + Name(own, width-ansi.StringWidth(lead)-min(len(end), 1))
		if over := ansi.StringWidth(own+end) - width; over > 0 && end != "" {
			own += gap + ansi.TruncateLeft(end, over+1, "")
		} else {
			own += end
		}
		fitted[i] = ansi.Truncate(own, width, "")
	}
	return fitted
}

// wordsOf cuts a name before each dash, dot and slash.
func wordsOf(name string) (words []string) {
	start := 0
	for i, c := range name {
		if i > 0 && strings.ContainsRune("-./", c) {
			words, start = append(words, name[start:i]), i
		}
	}
	return append(words, name[start:])
}
