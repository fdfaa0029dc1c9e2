package filter

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Table says where a table in ClickHouse keeps the cells of the rows that a filter is for.
type Table struct {
	// Cells has, by the name of a column, the SQL for what [Column.Stored] returned. It may lack some.
	Cells map[string]string
	// Words is the SQL for what [StoredWords] returned.
	Words string
}

// Condition is a filter in ClickHouse's SQL. A table cannot decide every term, so there are two bounds.
type Condition struct {
	// Maybe holds for every row that matches, and Surely for none that does not.
	Maybe, Surely string
}

// Exact reports whether the condition selects just the rows that match.
func (c Condition) Exact() bool { return c.Maybe == c.Surely }

func exactly(sql string) Condition { return Condition{sql, sql} }

var undecided = Condition{Maybe: "1", Surely: "0"}

// SQL returns the filter as a condition on a table. What the user typed appears only within [Quote].
func (f *Filter) SQL(table Table) Condition {
	if f == nil {
		return exactly("1")
	}
	// ClickHouse refuses a statement over 256 KiB, and one may hold the condition twice.
	const maxLength = 64 << 10
	if c := f.root.sql(table, false); len(c.Maybe)+len(c.Surely) <= maxLength {
		return c
	}
	return undecided
}

// sql moves negations down to the terms, where they swap the bounds.
func (c *clause) sql(table Table, negated bool) Condition {
	negated = negated != c.negated
	if c.term != nil {
		condition := c.term.sql(table)
		if negated {
			return Condition{Maybe: "(NOT " + condition.Surely + ")", Surely: "(NOT " + condition.Maybe + ")"}
		}
		return condition
	}
	parts := make([]Condition, len(c.parts))
	for i := range c.parts {
		parts[i] = c.parts[i].sql(table, negated)
	}
	if c.either != negated {
		return joinSQL(parts, " OR ")
	}
	return joinSQL(parts, " AND ")
}

// joinSQL joins conditions with an operator. None at all hold for no row.
func joinSQL(parts []Condition, operator string) Condition {
	if len(parts) == 0 {
		return exactly("0")
	}
	var maybe, surely []string
	for _, part := range parts {
		maybe, surely = append(maybe, part.Maybe), append(surely, part.Surely)
	}
	return Condition{"(" + strings.Join(maybe, operator) + ")", "(" + strings.Join(surely, operator) + ")"}
}

// sql follows [term.any] and [Filter.search].
func (t *term) sql(table Table) Condition {
	var alternatives []Condition
	if t.op == contains {
		for _, p := range t.patterns {
			// A match may straddle two cells, so it is never sure.
			alternatives = append(alternatives, Condition{matchSQL(table.Words, "", strings.Trim(p, "*"), ".", "").Maybe, "0"})
		}
		return joinSQL(alternatives, " OR ")
	}
	for _, i := range t.columns {
		cell, stored := table.Cells[t.schema[i].Name]
		if !stored || t.kindOf(i) == Prefix {
			alternatives = append(alternatives, undecided)
			continue
		}
		for _, s := range t.spans {
			alternatives = append(alternatives, s.sql(t.op, cell))
		}
		for _, p := range t.prefixes {
			alternatives = append(alternatives, prefixSQL(p, cell))
		}
		for _, p := range t.patterns {
			condition := t.textSQL(p, cell)
			if t.namespace && t.schema[i].naming() == peers {
				condition = joinSQL([]Condition{exactly("match(" + cell + ", '/.*/')"), condition}, " AND ")
			} else if t.namespace && t.kindOf(i) != Pod {
				condition = joinSQL([]Condition{exactly("notEmpty(" + cell + ")"), condition}, " AND ")
			}
			alternatives = append(alternatives, condition)
		}
	}
	return joinSQL(alternatives, " OR ")
}

// sql follows [span.holds].
func (s span) sql(op operator, cell string) Condition {
	if s.current || s.bits {
		return undecided
	}
	var test string
	switch op {
	case less:
		test = fmt.Sprintf("< %d", s.from)
	case lessOrEqual:
		test = fmt.Sprintf("<= %d", s.to)
	case greater:
		test = fmt.Sprintf("> %d", s.to)
	case greaterOrEqual:
		test = fmt.Sprintf(">= %d", s.from)
	default:
		return exactly(fmt.Sprintf("(%s >= %d AND %[1]s <= %[3]d)", cell, s.from, s.to))
	}
	return exactly(fmt.Sprintf("(%s >= 0 AND %[1]s %s)", cell, test))
}

func prefixSQL(p netip.Prefix, cell string) Condition {
	last := p.Addr().AsSlice()
	for bit := p.Bits(); bit < p.Addr().BitLen(); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	return exactly(fmt.Sprintf("(%s >= '%s' AND %[1]s <= '%[3]s')", cell, storedAddress(p.Addr().AsSlice()), storedAddress(last)))
}

// textSQL follows [term.matchText].
func (t *term) textSQL(pattern, cell string) Condition {
	switch {
	case t.namespace && strings.Contains(pattern, "/"):
		return exactly("0")
	case t.namespace:
		return joinSQL([]Condition{matchSQL(cell, "^", pattern, "[^/]", "$"), matchSQL(cell, "(^|/)", pattern, "[^/]", "/[^/]*$")}, " OR ")
	case t.naming != plain:
		return matchSQL(cell, "(^|/)", pattern, "[^/]", "$")
	case t.kind == Text:
		return matchSQL(cell, "^", pattern, ".", "$")
	case strings.Contains(pattern, ","):
		return exactly("0")
	}
	return matchSQL(cell, "(^|[,/])", pattern, "[^,]", "(,|$)")
}

// matchSQL matches a cell against a pattern whose stars stand for runs of a class, between two regular expressions.
func matchSQL(cell, before, pattern, class, after string) Condition {
	pattern = StoredText(pattern)
	expression := before + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, class+"*") + after
	if expression == "" {
		return exactly("1")
	}
	condition := exactly("match(lower(" + cell + "), " + Quote(expression) + ")")
	if strings.ContainsRune(pattern, unprintable) {
		condition.Surely = "0"
	}
	return condition
}

// Quote returns any bytes as a string literal of ClickHouse's SQL. It has no quote,
// backslash or control character of theirs: those are written as \xNN.
func Quote(s string) string {
	b := []byte{'\''}
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '\'' || c == '\\' {
			b = fmt.Appendf(b, `\x%02x`, c)
		} else {
			b = append(b, c)
		}
	}
	return string(append(b, '\''))
}

// Stored returns a cell as a [Table] keeps it. Text and addresses are strings, and
// the rest are numbers, of which an absent one is -1.
func (c *Column) Stored(v Value) string {
	switch {
	case c.Kind.IsText():
		return StoredText(v.Text)
	case c.Kind.IsAddr():
		return storedAddress(v.Addr.AsSlice())
	case v.Absent:
		return "-1"
	}
	return strconv.FormatUint(v.Number, 10)
}

// storedAddress returns 4 or 6 and then the bytes in hexadecimal, so that a prefix is a range of strings.
func storedAddress(address []byte) string {
	switch len(address) {
	case 0:
		return ""
	case 4:
		return "4" + hex.EncodeToString(address)
	}
	return "6" + hex.EncodeToString(address)
}

const unprintable = '?'

// StoredText puts ? for each byte that is not printable ASCII. ClickHouse's
// versions differ on how a regular expression treats those.
func StoredText(s string) string {
	b := []byte(s)
	for i, c := range b {
		if c < ' ' || c > '~' {
			b[i] = unprintable
		}
	}
	return string(b)
}

// StoredWords returns all the text of a row that a bare word is searched for in.
func StoredWords(columns []Column, row Row) string {
	var words []byte
	for i := range columns {
		c, v := &columns[i], row.Value(i)
		before := len(words)
		words = c.AppendText(words, v)
		if e := c.Lookup(v.Number); c.Kind == Enum && !v.Absent && e != nil && e.Short != "" {
			words = append(append(words, ' '), e.Label...)
		}
		if len(words) > before {
			words = append(words, ' ')
		}
	}
	return StoredText(string(words))
}
