// Package filter is the language of --filter and of the console's filter bar.
//
// An expression is terms that must all hold, unless or, not and parentheses say otherwise:
//
//	hook=ingress ip=10.0.0.0/24 (port=80,8000-8999 or not epoch=current)
//
// It is parsed against the columns of the rows it will see, so a wrong name or
// value is an error and never a filter that silently matches nothing.
package filter

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// MaxLength is the most bytes that the expressions of one filter may add up to.
const MaxLength = 4096

// Filter is a parsed filter. It is safe for concurrent use, and a nil Filter
// matches every row.
type Filter struct {
	columns  []Column
	root     clause
	extended bool
	caution  string
}

// Error is a mistake in an expression.
type Error struct {
	Expr string
	// Expr[Start:End] is the part at fault.
	Start, End int
	// Message names the mistake and the valid choices, without the expression.
	Message string
}

func (e *Error) Error() string {
	if len(e.Expr) > MaxLength || e.Expr == "" {
		return "filter: " + e.Message
	}
	return fmt.Sprintf("filter %q: %s", e.Expr, e.Message)
}

// Parse returns the filter under which every expression holds, or nil if they
// have no terms. It keeps columns. Every error is an *Error.
func Parse(columns []Column, exprs ...string) (*Filter, error) {
	f, length := &Filter{columns: columns}, 0
	var parts []clause
	for _, expr := range exprs {
		if length += len(expr); length > MaxLength {
			return nil, &Error{End: len(expr), Expr: expr, Message: fmt.Sprintf("longer than %d bytes", MaxLength)}
		}
		if p := (parser{scanner: scanner{expr: expr}, Filter: f}); p.more() {
			part, err := p.either()
			if err != nil {
				return nil, err
			}
			if part.term == nil && !part.either && !part.negated {
				parts = append(parts, part.parts...)
			} else {
				parts = append(parts, part)
			}
		}
	}
	if len(parts) == 0 {
		return nil, nil
	}
	f.root = join(parts, false)
	return f, nil
}

// Match reports whether the filter holds for the row. It allocates nothing,
// and reads only the columns that it needs to decide.
func (f *Filter) Match(row Row) bool { return f == nil || f.holds(&f.root, row) }

func (f *Filter) holds(c *clause, row Row) bool {
	switch {
	case c.term == nil:
		for i := range c.parts {
			if f.holds(&c.parts[i], row) == c.either {
				return c.either != c.negated
			}
		}
		return c.either == c.negated
	case c.term.op == contains:
		return f.search(row, c.term) != c.negated
	}
	return c.term.any(row) != c.negated
}

// Reads reports whether Match may ask a row for the named column.
func (f *Filter) Reads(name string) bool {
	return f != nil && f.root.has(func(t *term) bool {
		return slices.ContainsFunc(t.columns, func(i int) bool { return f.columns[i].Name == name })
	})
}

// Extended reports whether the filter joins, negates or groups terms, or lists values with
// commas. An agent that predates those takes them for words to search for.
func (f *Filter) Extended() bool { return f != nil && f.extended }

type operator uint8

const (
	// contains is the operator of a bare word.
	contains operator = iota
	equal
	notEqual
	less
	lessOrEqual
	greater
	greaterOrEqual
)

func (op operator) orders() bool { return op >= less }

// term holds its alternatives in the slice that suits its field's kind.
type term struct {
	field
	op       operator
	spans    []span
	prefixes []netip.Prefix
	// patterns are in lower case.
	patterns []string
	// others are alternatives on other columns: see [field.family].
	others []clause
}

// span is an inclusive range of numbers.
type span struct {
	from, to uint64
	// current stands for the row's current epoch.
	current bool
	// bits asks for the bits of from to be set, whatever the others are.
	bits bool
}

// any reports whether some column of the term meets some alternative.
func (t *term) any(row Row) bool {
	for _, i := range t.columns {
		v := row.Value(i)
		if v.Absent {
			continue
		}
		for _, s := range t.spans {
			if s.current {
				s.from = uint64(row.CurrentEpoch())
				s.to = s.from
			}
			if t.kind == Bool {
				v.Number = min(v.Number, 1)
			}
			if s.holds(t.op, v.Number) {
				return true
			}
		}
		for _, p := range t.prefixes {
			if p.Contains(v.Addr) || t.kindOf(i) == Prefix && p.Overlaps(netip.PrefixFrom(v.Addr, int(v.Number))) {
				return true
			}
		}
		if t.namespace && !t.schema[i].hasNamespace(v.Text) {
			continue
		}
		for _, p := range t.patterns {
			if t.matchText(p, v.Text) {
				return true
			}
		}
	}
	return false
}

func (s span) holds(op operator, n uint64) bool {
	switch {
	case s.bits:
		return n&s.from == s.from
	case op == less:
		return n < s.from
	case op == lessOrEqual:
		return n <= s.to
	case op == greater:
		return n > s.to
	case op == greaterOrEqual:
		return n >= s.from
	}
	return s.from <= n && n <= s.to
}

func (t *term) matchText(pattern, text string) bool {
	switch {
	case t.namespace:
		return glob(pattern, namespaceOf(text))
	case t.naming != plain:
		return glob(pattern, lastParts(text, strings.Count(pattern, "/")+1))
	case t.kind == Text:
		return glob(pattern, text)
	}
	for more := true; more; {
		var item string
		item, text, more = strings.Cut(text, ",")
		for tail := true; tail; _, item, tail = strings.Cut(item, "/") {
			if glob(pattern, item) {
				return true
			}
		}
	}
	return false
}

// glob matches text, with ASCII letters in any case, against a lower-case
// pattern in which * stands for any run of bytes. It backtracks only to the
// latest star, so no pattern makes it exponential.
func glob[T string | []byte](pattern string, text T) bool {
	p, star, resume := 0, -1, 0
	for i := 0; i < len(text); {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, i
			p++
		case p < len(pattern) && pattern[p] == lower(text[i]):
			p++
			i++
		case star >= 0:
			resume++
			p, i = star+1, resume
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// fold lowers the letters that glob lowers, and no others.
func fold(s string) string {
	b := []byte(s)
	for i, c := range b {
		b[i] = lower(c)
	}
	return string(b)
}
