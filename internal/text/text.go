// Package text makes text from users and from the cluster safe for a terminal.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Safe returns s as one line that a terminal shows and does not obey. Control
// characters, and so escape sequences, bidirectional overrides, line separators
// and invalid UTF-8 are spelled out as Go would quote them (\x1b, \n, \u202e),
// so that two different names never look alike by losing a character.
//
// Safe is idempotent, and does not allocate for text that needs no change.
func Safe(s string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		if s[i] >= ' ' && s[i] <= '~' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if invalid := r == utf8.RuneError && size == 1; invalid || steers(r) {
			quoted := strconv.QuoteToASCII(s[i : i+size])
			out.WriteString(s[copied:i])
			out.WriteString(quoted[1 : len(quoted)-1])
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return s
	}
	out.WriteString(s[copied:])
	return out.String()
}

// Line is Safe for prose, such as an error or a description: the lines of s are
// joined with spaces, and tabs become spaces.
func Line(s string) string {
	var lines []string
	for line := range strings.Lines(s) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, strings.ReplaceAll(line, "\t", " "))
		}
	}
	return Safe(strings.Join(lines, " "))
}

// steers reports whether r moves the cursor or reorders its neighbours.
func steers(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
