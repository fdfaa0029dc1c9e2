package filter

import "slices"

// Need is a test of a cell's text. It fails for an empty one.
type Need func(text string) bool

// Needs returns what the filter demands of the named text columns: a row can match only if each
// need holds for one of its cells in them. An index of those cells can thus rule out rows unread.
func (f *Filter) Needs(columns ...string) []Need {
	if f == nil {
		return nil
	}
	return f.root.needs(columns, false)
}

func (c clause) needs(columns []string, negated bool) (needs []Need) {
	negated = negated != c.negated
	if t := c.term; t != nil {
		need := func(text string) bool {
			return slices.ContainsFunc(t.patterns, func(p string) bool { return t.matchText(p, text) })
		}
		elsewhere := func(i int) bool { return !slices.Contains(columns, t.schema[i].Name) }
		if negated || t.op == contains || !t.kind.IsText() || slices.ContainsFunc(t.columns, elsewhere) || need("") {
			return nil
		}
		return []Need{need}
	}

	// Negation turns "either" into "all", and the reverse.
	if c.either == negated {
		for _, part := range c.parts {
			needs = append(needs, part.needs(columns, negated)...)
		}
		return needs
	}
	var alternatives []Need
	for _, part := range c.parts {
		own := part.needs(columns, negated)
		if len(own) == 0 {
			return nil
		}
		alternatives = append(alternatives, own[0])
	}
	return []Need{func(text string) bool {
		return slices.ContainsFunc(alternatives, func(need Need) bool { return need(text) })
	}}
}
