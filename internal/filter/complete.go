package filter

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// maxSampled bounds the rows that one keystroke reads.
const maxSampled = 2000

// Complete returns the words that may replace line[start:], the word being
// typed at the end of line: names followed by "=", or values. Pods, addresses
// and other open-ended values come from the first of rows, which may be nil.
func Complete(columns []Column, line string, rows iter.Seq[Row]) (start int, words []string) {
	term := lastTerm(columns, line)
	start = max(term, strings.LastIndexAny(line, operators+"|,")+1)
	if op := strings.IndexAny(line[term:], operators); op >= 0 {
		f, ok := findField(columns, line[term:term+op])
		if !ok || strings.HasSuffix(line, "!") {
			return start, nil
		}
		if words = f.choices(); len(words) == 0 && rows != nil {
			words = f.sample(rows)
		}
	} else if start == term {
		for _, name := range fieldNames(columns) {
			words = append(words, name+"=")
		}
	}
	typed := fold(line[start:])
	return start, slices.DeleteFunc(words, func(w string) bool { return !strings.HasPrefix(fold(w), typed) })
}

// lastTerm returns where the last term of line starts.
func lastTerm(columns []Column, line string) int {
	term := strings.LastIndexAny(line, separators+"(&") + 1
	if or := strings.LastIndex(line, "||"); or >= term {
		term = or + len("||")
	}
	for strings.HasPrefix(line[term:], "!") {
		term++
	}
	if typed := line[term:]; typed == "" || !strings.HasSuffix(line[:term], ",") || strings.ContainsAny(typed, operators) {
		return term
	}
	// After a comma, a word that begins one of the column's fixed values goes on with the list.
	before := strings.LastIndexAny(line[:strings.LastIndexByte(line, '=')+1], separators+"(&|") + 1
	name, list, _ := strings.Cut(line[before:], "=")
	f, ok := findField(columns, strings.Trim(name, "!"))
	if ok && f.kind != Flags && !strings.ContainsAny(list, spaces+")") &&
		slices.ContainsFunc(f.choices(), func(choice string) bool { return strings.HasPrefix(choice, fold(line[term:])) }) {
		return before + len(name) - len(strings.TrimLeft(name, "!"))
	}
	return term
}

// sample lists the field's values in rows, but for those that would need quotes.
func (f *field) sample(rows iter.Seq[Row]) []string {
	if !f.kind.IsText() && !f.kind.IsAddr() && f.kind != Port {
		return nil
	}
	seen := map[string]bool{}
	n := 0
	for row := range rows {
		for _, i := range f.columns {
			text := f.schema[i].Text(row.Value(i))
			if f.namespace {
				if !f.schema[i].hasNamespace(text) {
					continue
				}
				text = namespaceOf(text)
			}
			items := []string{text}
			if f.kind == Names {
				items = strings.Split(text, ",")
			}
			for _, item := range items {
				if item != "" && !strings.ContainsFunc(item, needsQuotes) {
					seen[item] = true
				}
			}
		}
		if n++; n == maxSampled {
			break
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func needsQuotes(r rune) bool {
	return r < ' ' || r > '~' || strings.ContainsRune(separators+operators+quotes+"|()&", r)
}
