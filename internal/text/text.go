// Package text makes text from users and from the cluster safe for a terminal.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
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

// Names returns the name of each item. It does not make the names safe.
func Names[T any](items []T, name func(T) string) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return names
}

// Join lists items by their [Names], with sep between them.
func Join[T any](items []T, sep string, name func(T) string) string {
	return strings.Join(Names(items, name), sep)
}

// Number writes a count with its thousands apart, as in 262,144.
func Number[N int | uint32 | uint64](n N) string { return humanize.Comma(int64(n)) }

// Count returns a number and its noun, such as "1 Pod", "2 policies" or "1,024 addresses".
func Count[N int | uint32 | uint64](n N, noun string) string {
	return Number(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// AppendJSON appends s as a quoted string that is both JSON and YAML, and that
// cannot steer the terminal that shows it.
func AppendJSON(b []byte, s string) []byte {
	b = append(b, '"')
	plain := 0
	for plain < len(s) && s[plain] >= ' ' && s[plain] <= '~' && s[plain] != '"' && s[plain] != '\\' {
		plain++
	}
	b = append(b, s[:plain]...)
	for _, r := range s[plain:] {
		if r == '"' || r == '\\' {
			b = append(b, '\\')
		}
		b = AppendJSONRune(b, r)
	}
	return append(b, '"')
}

// AppendJSONRune appends r, escaped if a terminal would obey it or YAML refuse it.
// Beyond U+FFFF nothing is escaped: JSON would need a surrogate pair, which YAML refuses.
func AppendJSONRune(b []byte, r rune) []byte {
	if unicode.IsGraphic(r) || utf16.RuneLen(r) == 2 {
		return utf8.AppendRune(b, r)
	}
	const digits = "0123456789abcdef"
	return append(b, '\\', 'u', digits[r>>12&15], digits[r>>8&15], digits[r>>4&15], digits[r&15])
}
