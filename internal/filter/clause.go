package filter

import (
	"cmp"
	"slices"
	"strings"
)

// clause is a node of a parsed filter: a term, or else parts that are joined by and or by or.
type clause struct {
	term    *term
	parts   []clause
	either  bool
	negated bool
}

// join returns the clause under which all parts hold, or either of them. Bare
// words read many columns, so they go last, and see only rows that the rest left open.
func join(parts []clause, either bool) clause {
	if len(parts) == 1 {
		return parts[0]
	}
	cost := func(c clause) uint64 {
		return BoolValue(c.has(func(t *term) bool { return t.op == contains })).Number
	}
	slices.SortStableFunc(parts, func(a, b clause) int { return cmp.Compare(cost(a), cost(b)) })
	return clause{parts: parts, either: either}
}

// has reports whether any of the clause's terms passes a test.
func (c clause) has(passes func(*term) bool) bool {
	if c.term != nil {
		return passes(c.term)
	}
	return slices.ContainsFunc(c.parts, func(part clause) bool { return part.has(passes) })
}

// parser reads this grammar. Where a keyword lacks its operands, it is a bare word.
//
//	either = all { ("or" | "||") all }
//	all    = unary { ["and" | "&&"] unary }
//	unary  = ("not" | "!") unary | "(" either ")" | term
type parser struct {
	scanner
	*Filter
	// previous is the term that was read last.
	previous *term
}

func (p *parser) either() (clause, error) {
	var parts []clause
	for {
		part, err := p.all()
		if err != nil {
			return part, err
		}
		if parts = append(parts, part); !p.infix("or", "||") {
			return join(parts, true), nil
		}
	}
}

func (p *parser) all() (clause, error) {
	var parts []clause
	for {
		part, err := p.unary()
		if err != nil {
			return part, err
		}
		parts = append(parts, part)
		if !p.more() || p.closes() || p.atKeyword("or") || p.sees("||") {
			return join(parts, false), nil
		}
		_ = p.infix("and", "&&") || p.infix("&", "&&") // Terms side by side are joined the same way.
	}
}

// infix moves past an operator in either of its spellings, if one is next.
func (p *parser) infix(keyword, symbol string) bool {
	switch {
	case p.atKeyword(keyword):
		p.pos += len(keyword)
	case !p.accept(symbol):
		return false
	}
	p.extended = true
	return true
}

func (p *parser) unary() (clause, error) {
	if !p.more() || p.closes() || p.sees("&&") || p.sees("||") {
		return clause{}, p.errorf(word{end: min(p.pos+2, len(p.expr))}, "a term is missing: write it as in (port=80 or port=443) and not ns=shop")
	}
	if words, ok := p.label(); ok {
		return words, nil
	}
	start := p.pos
	switch {
	case p.atNot():
		p.pos += len("not")
	case !p.sees("!=") && p.accept("!"):
	case p.accept("("):
		return p.group(start)
	default:
		return p.term()
	}
	p.extended = true
	c, err := p.unary()
	c.negated = !c.negated
	return c, err
}

// atNot tells the operator from the word in "not or port=80".
func (p *parser) atNot() bool {
	if !p.atKeyword("not") {
		return false
	}
	next := p.scanner
	next.pos += len("not")
	return next.more() && !next.atKeyword("or") && !next.atKeyword("and")
}

func (p *parser) group(start int) (clause, error) {
	p.extended = true
	p.depth++
	c, err := p.either()
	if err == nil {
		err = p.close(start)
	}
	return c, err
}

// label reads the parenthesis of a label, such as that of "policy drop (not ipv4)", as
// bare words. Whoever copies it from a row is looking for such rows, not for all others.
func (p *parser) label() (clause, bool) {
	if !p.at("(nN") {
		return clause{}, false
	}
	for _, column := range p.columns {
		for _, v := range column.Values {
			_, aside, _ := strings.Cut(v.Label, "(")
			aside, _, found := strings.Cut(aside, ")")
			start := p.pos
			if found && (p.acceptWords("("+aside+")") || strings.HasPrefix(aside, "not ") && p.acceptWords(aside)) {
				var words []clause
				for _, w := range strings.Fields(p.expr[start:p.pos]) {
					words = append(words, p.bare(word{text: w}))
				}
				return join(words, false), true
			}
		}
	}
	return clause{}, false
}
