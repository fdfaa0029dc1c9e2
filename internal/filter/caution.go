package filter

import (
	"fmt"
	"slices"
	"strings"
)

// Caution says how to write what a valid filter was probably meant to say, or returns "".
// Any word is a valid search, so a slip such as "port 80" cannot be refused.
func (f *Filter) Caution() string {
	if f == nil {
		return ""
	}
	return f.caution
}

// doubt notes a bare word that looks like part of a term or like an operator. Quotes settle it.
func (p *parser) doubt(w word, previous *term) {
	if p.caution != "" || strings.ContainsAny(p.expr[w.start:w.end], quotes) {
		return
	}
	name, value, next := w.text, "", p.scanner
	if i := strings.IndexAny(name, ":~"); i >= 0 {
		name, value = name[:i], name[i+1:]
	}
	f, isField := findField(p.columns, name)
	var advice string
	switch afterComma := strings.HasSuffix(strings.TrimRight(p.expr[:w.start], spaces), ","); {
	case slices.Contains([]string{"and", "or", "not", "&"}, fold(w.text)):
		advice = "as an operator it lacks a term"
	case strings.Count(w.text, ")") > strings.Count(w.text, "("):
		advice = "no ( goes with its )"
	case isField && (value != "" || next.more()):
		advice = fmt.Sprintf("to compare the column, write %s=VALUE or %[1]s in (A, B)", f.name)
	case afterComma && previous != nil && (previous.op == equal || previous.op == notEqual):
		advice = fmt.Sprintf("for a list of values, write %s=A|B", previous.name)
	default:
		return
	}
	p.caution = fmt.Sprintf("%q is searched for in every column: %s", w.text, advice)
}
