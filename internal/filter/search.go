package filter

import (
	"slices"
	"strings"
)

// search reports whether any column's text holds any of a bare term's words.
func (f *Filter) search(row Row, t *term) bool {
	var buf [textBuffer]byte
	for _, i := range t.columns {
		c, v := &f.columns[i], row.Value(i)
		var text []byte
		if !c.Kind.IsText() {
			text = c.AppendText(buf[:0], v)
		}
		if c.Kind == Enum && !v.Absent {
			if e := c.Lookup(v.Number); e != nil {
				v.Text = e.Label
			}
		}
		for _, word := range t.patterns {
			if holds(word, v.Text) || holds(word, text) {
				return true
			}
		}
	}
	return false
}

// holds is glob for a pattern that starts and ends with a star. It skips to where
// the word can begin, which in most texts is nowhere.
func holds[T string | []byte](pattern string, text T) bool {
	first := pattern[1]
	if first == '*' {
		return glob(pattern, text)
	}
	for i := range len(text) {
		if lower(text[i]) == first {
			return glob(pattern, text[i:])
		}
	}
	return false
}

// searchable lists the columns whose text has the characters to spell one of the
// patterns, so that a search for a name formats no numbers.
func searchable(columns []Column, patterns []string) []int {
	var indexes []int
	for i := range columns {
		alphabet, known := columns[i].alphabet()
		if !known || slices.ContainsFunc(patterns, func(p string) bool { return strings.Trim(p, alphabet+"*") == "" }) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// alphabet returns, in lower case, all that search can find in a cell of the column.
func (c *Column) alphabet() (alphabet string, known bool) {
	const digits = "0123456789"
	var names strings.Builder
	for _, v := range c.Values {
		names.WriteString(fold(v.Label + v.Short))
	}
	switch c.Kind {
	case Number, Port, Epoch:
		return digits, true
	case Bool:
		return "truefalse", true
	case Address, Prefix:
		return digits + "abcdef.:/", true
	case Duration:
		return digits + "-hms", true
	case Protocol:
		return digits + fold(strings.Join(protocolNames[:], "")), true
	case Enum:
		return digits + names.String(), true
	case Flags:
		return digits + "abcdefx," + names.String(), true
	case Text, Pod, Names:
	}
	return "", false
}
