package filter

import (
	"regexp"
	"slices"
	"strings"
)

var inOperator = regexp.MustCompile(`^\s+(?i:(not\s*)?in)\s*\(`)

// inList reads what follows the name in "port in (80, 443)" or "port not in (53)".
// It returns contains if something else does.
func (p *parser) inList() (op operator, values []word, err error) {
	found := inOperator.FindStringSubmatch(p.expr[p.pos:])
	if found == nil {
		return contains, nil, nil
	}
	if op = equal; found[1] != "" {
		op = notEqual
	}
	p.pos += len(found[0])
	p.depth++
	p.extended = true
	start := p.pos - 1
	for p.more() && !p.closes() {
		more, err := p.alternatives()
		if err != nil {
			return op, nil, err
		}
		if values = append(values, more...); slices.ContainsFunc(more, word.missing) {
			break
		}
	}
	if len(values) == 0 || slices.ContainsFunc(values, word.missing) {
		return op, nil, p.errorf(word{start: start, end: p.pos}, "the list lacks a value: write it as in port in (80, 443)")
	}
	return op, values, p.close(start)
}

// commaList adds the further values of "port=80,443" to a term. A comma also separates
// terms, as in "port=80,shop", so it stops at what is no value of the term's column.
func (p *parser) commaList(t *term, first word) {
	for !t.op.orders() {
		next, longer := p.scanner, *t
		if !next.accept(",") {
			return
		}
		// Any word can name a workload, so there a space or an operator ends the list.
		if !next.more() || t.kind.IsText() && (next.pos > p.pos+1 || next.at("(") || next.atKeyword("not")) {
			return
		}
		values, err := next.alternatives()
		if err != nil || slices.ContainsFunc(values, func(v word) bool { return v.missing() || !t.lists(first, v) || longer.add(v.text) != nil }) {
			return
		}
		p.scanner, *t, p.extended = next, longer, true
	}
}

// lists reports whether a value that follows a comma belongs to the term. It does not if
// a search for it makes sense, as in "proto=tcp,443", "pod=web,db" or "flags=syn,ack".
func (t *term) lists(first, value word) bool {
	numeric := func(w word) bool { return strings.IndexAny(w.text, "0123456789") == 0 }
	switch t.kind {
	case Text, Pod, Names:
		return t.naming != plain
	case Address, Prefix:
		return t.byFamily || strings.Contains(value.text, "/")
	case Flags:
		return false
	default:
		return numeric(first) || !numeric(value)
	}
}
