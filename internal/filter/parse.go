package filter

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// term reads a comparison, or else bare words.
func (p *parser) term() (clause, error) {
	name, err := p.word()
	if err != nil {
		return clause{}, err
	}
	t := &term{op: p.operator()}
	head := word{p.expr[name.start:p.pos], name.start, p.pos}
	var values []word
	if t.op == contains {
		if t.op, values, err = p.inList(); err != nil {
			return clause{}, err
		}
	}
	previous := p.previous
	p.previous = t
	switch {
	case t.op == contains:
		p.pos = name.start
	case name.missing():
		return clause{}, p.errorf(head, "%s needs a name before it, with no space: port%s80", head.text, head.text)
	default:
		var ok bool
		if t.field, ok = findField(p.columns, name.text); !ok {
			return clause{}, p.errorf(name, "%v", unknown("column", name.text, fieldNames(p.columns)))
		}
		if t.op.orders() && (t.kind.IsText() || t.kind.IsAddr() || t.kind == Bool || t.kind == Flags) {
			return clause{}, p.errorf(head, "%s takes only = and !=", t.name)
		}
	}

	listed := values != nil
	if !listed {
		if values, err = p.values(head); err != nil {
			return clause{}, err
		}
	}
	if t.op == contains {
		p.doubt(values[0], previous)
		return p.bare(values...), nil
	}
	for _, v := range values {
		if err := t.add(v.text); err != nil {
			return clause{}, p.errorf(v, "%v", err)
		}
	}
	if !listed {
		p.commaList(t, values[0])
	}
	c := join(append([]clause{{term: t}}, t.others...), true)
	c.negated = t.op == notEqual
	return c, nil
}

// values reads the alternatives that follow head, a term's name and operator.
func (p *parser) values(head word) ([]word, error) {
	values, err := p.alternatives()
	switch {
	case err != nil || !slices.ContainsFunc(values, word.missing):
		return values, err
	case len(values) > 1:
		return nil, p.errorf(word{start: head.start, end: p.pos}, "| needs a value on each side, with no space; between terms, write or")
	}
	return nil, p.errorf(head, "%s needs a value after it, with no space", head.text)
}

// bare returns the clause that searches every column for any of the words.
func (p *parser) bare(words ...word) clause {
	t := &term{op: contains}
	for _, w := range words {
		t.patterns = append(t.patterns, "*"+fold(w.text)+"*")
		// An IPv6 address has many spellings, and cells have only one.
		if one, ok := parsePrefix(w.text); ok && one.IsSingleIP() && one.Addr().String() != fold(w.text) {
			t.patterns = append(t.patterns, "*"+one.Addr().String()+"*")
		}
	}
	t.columns = searchable(p.columns, t.patterns)
	return clause{term: t}
}

// add adds one alternative.
func (t *term) add(value string) error {
	switch {
	case (t.kind == Pod || t.namespace || t.naming != plain) && strings.ContainsAny(value, "()[]{}~^$?"):
		return fmt.Errorf("%s takes names, not %q: * stands for any text and | lists values, as in %[1]s=web-*|db", t.name, value)
	case t.kind.IsText():
		t.patterns = append(t.patterns, t.naming.patterns(fold(value))...)
	case t.kind.IsAddr():
		p, err := t.parseAddresses(value)
		if err != nil {
			return err
		}
		t.prefixes = append(t.prefixes, p)
	case t.kind == Protocol && !t.op.orders() && fold(value) == policy.ICMP.String():
		// As in a rule, the name stands for the ICMP of either family.
		t.spans = append(t.spans, only(uint64(policy.ICMP)), only(uint64(policy.ICMPv6)))
	case t.kind == Protocol && !t.op.orders() && t.family(value) != nil:
		t.others = append(t.others, t.family(value)...)
	default:
		s, err := t.parseSpan(value)
		if err != nil {
			return err
		}
		t.spans = append(t.spans, s)
	}
	return nil
}

func (t *term) parseSpan(value string) (span, error) {
	switch t.kind {
	case Bool:
		b, err := strconv.ParseBool(fold(value))
		if err != nil {
			return span{}, unknown(t.name, value, t.choices())
		}
		return only(BoolValue(b).Number), nil
	case Enum, Flags:
		return t.parseEnum(value)
	case Protocol:
		if i := slices.Index(protocolNames[:], strings.ToUpper(value)); i >= 0 && value != "" {
			return only(uint64(i)), nil
		}
		if s, ok := parseRange(value, math.MaxUint8); ok {
			return s, nil
		}
		return span{}, fmt.Errorf("%w, or a number from 0 to 255", unknown("protocol", value, t.choices()))
	case Duration:
		return t.parseDuration(value)
	case Port:
		return t.parseNumbers(value, math.MaxUint16, "a port from 0 to 65535 or a range such as 80-90")
	case Epoch:
		if strings.EqualFold(value, "current") {
			return span{current: true}, nil
		}
		return t.parseNumbers(value, math.MaxUint64, "current, a number or a range such as 3-7")
	default:
		return t.parseNumbers(value, math.MaxUint64, "a number or a range such as 10-20")
	}
}

func (t *term) parseNumbers(value string, limit uint64, want string) (span, error) {
	s, ok := parseRange(value, limit)
	if !ok {
		return s, fmt.Errorf("%s takes %s, not %q", t.name, want, value)
	}
	return s, nil
}

func (t *term) parseEnum(value string) (span, error) {
	name := canonical(value)
	is := func(s string) bool { return s != "" && canonical(s) == name }
	numbers, numeric := parseRange(value, math.MaxUint64)
	for _, v := range t.values() {
		if is(v.Label) || is(v.Short) || slices.ContainsFunc(v.Aliases, is) {
			return span{from: v.Number, to: v.Number, bits: t.kind == Flags}, nil
		}
		// A number that no value has is a mistake, unless it is only a bound.
		if numeric && (t.kind == Flags || t.op.orders() || numbers.holds(equal, v.Number)) {
			return numbers, nil
		}
	}
	return span{}, unknown(t.name, value, t.choices())
}

func (t *term) parseDuration(value string) (span, error) {
	d, err := time.ParseDuration(fold(value))
	if err != nil || d < 0 {
		return span{}, fmt.Errorf("%s takes a duration such as 500ms, 30s or 1h5m, not %q", t.name, value)
	}
	s := only(uint64(d))
	if !t.op.orders() {
		// No clock reads exactly 5s, so = covers all that is shown as 5s.
		switch {
		case d >= time.Hour:
			s.to += uint64(time.Minute - 1)
		case d >= time.Second:
			s.to += uint64(time.Second - 1)
		case d > 0:
			s.to += uint64(time.Millisecond - 1)
		}
	}
	return s, nil
}

func only(n uint64) span { return span{from: n, to: n} }

func parseRange(s string, limit uint64) (span, bool) {
	first, last, isRange := strings.Cut(s, "-")
	if !isRange {
		last = first
	}
	from, okFrom := parseNumber(first)
	to, okTo := parseNumber(last)
	return span{from: from, to: to}, okFrom && okTo && from <= to && to <= limit
}

// parseNumber reads decimal or 0x hexadecimal. A leading zero is not octal.
func parseNumber(s string) (uint64, bool) {
	base := 10
	if digits, ok := strings.CutPrefix(fold(s), "0x"); ok {
		s, base = digits, 16
	}
	n, err := strconv.ParseUint(s, base, 64)
	return n, err == nil
}

// unknown puts the near matches first, since the console shows only one line.
func unknown(what, name string, valid []string) error {
	list := strings.Join(valid, ", ")
	if near := nearest.Matches(name, valid); len(near) > 0 {
		return fmt.Errorf("unknown %s %q: did you mean %s? Choose from %s", what, name, strings.Join(near, ", "), list)
	}
	return fmt.Errorf("unknown %s %q: choose from %s", what, name, list)
}
