package text

import (
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Number writes a count with its thousands apart, as in 262,144.
func Number[N int | uint32 | uint64](n N) string { return humanize.Comma(int64(n)) }

// Count returns a number and its noun, such as "1 Pod", "2 policies" or "1,024 addresses".
func Count[N int | uint32 | uint64](n N, noun string) string {
	return Number(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}
