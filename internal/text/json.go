package text

import (
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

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
