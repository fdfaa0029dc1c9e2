// Package filter is the language of --filter and of the console's filter bar.
//
// An expression is a list of terms that must all hold, such as
//
//	hook=ingress ip=10.0.0.0/24 port=80|8000-8999 epoch<current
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
	columns []Column
	terms   []term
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
	length := 0
	var named, bare []term
	for _, expr := range exprs {
		if length += len(expr); length > MaxLength {
			return nil, &Error{End: len(expr), Expr: expr, Message: fmt.Sprintf("longer than %d bytes", MaxLength)}
		}
		for s := (scanner{expr: expr}); s.more(); {
			t, err := parseTerm(columns, &s)
			switch {
			case err != nil:
				return nil, err
			case t.op == contains:
				t.columns = searchable(columns, t.patterns)
				bare = append(bare, t)
			default:
				named = append(named, t)
			}
		}
	}
	if len(named)+len(bare) == 0 {
		return nil, nil
	}
	// Bare words read many columns, so they see only rows that passed the rest.
	return &Filter{columns: columns, terms: append(named, bare...)}, nil
}

// Match reports whether every term holds for the row. It allocates nothing,
// and reads only the columns that it needs to decide.
func (f *Filter) Match(row Row) bool {
	if f == nil {
		return true
	}
	for i := range f.terms {
		t := &f.terms[i]
		if t.op == contains {
			if !f.search(row, t) {
				return false
			}
		} else if t.any(row) == (t.op == notEqual) {
			return false
		}
	}
	return true
}

// Reads reports whether Match may ask a row for the named column.
func (f *Filter) Reads(name string) bool {
	return f != nil && slices.ContainsFunc(f.terms, func(t term) bool {
		return slices.ContainsFunc(t.columns, func(i int) bool { return f.columns[i].Name == name })
	})
}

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
	if t.namespace {
		namespace, _, _ := strings.Cut(text, "/")
		return glob(pattern, namespace)
	}
	if t.kind == Text {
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
