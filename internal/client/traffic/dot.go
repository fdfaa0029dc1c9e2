package traffic

import (
	"fmt"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Failures says how a row's flows failed, such as "3 dropped, 1 refused". It is empty if none did.
func (r *Row) Failures() string {
	var parts []string
	add := func(n uint64, fate string) {
		if n > 0 {
			parts = append(parts, text.Number(n)+" "+fate)
		}
	}
	add(r.Dropped(), "dropped")
	add(r.Refused, "refused")
	add(r.Unanswered, "unanswered")
	add(r.Reset, "reset")
	add(r.Audited, "audited")
	return strings.Join(parts, ", ")
}

// DOT returns the table as a Graphviz graph, with an edge for each row. An edge
// with failures is red and bold, and one with audited flows is orange and dashed.
func (t *Table) DOT() string {
	var b strings.Builder
	b.WriteString("digraph flows {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n")
	drawn, several := map[string]bool{}, t.SpansClusters()
	for i := range t.Rows {
		r := &t.Rows[i]
		node := func(e End) string {
			id, label := []string{e.String()}, []string{e.Short(), string(e.Kind)}
			if several {
				id, label = append(id, r.Cluster), append(label, r.Cluster)
			}
			if !drawn[quote(id...)] {
				drawn[quote(id...)] = true
				fmt.Fprintf(&b, "  %s [label=%s];\n", quote(id...), quote(label...))
			}
			return quote(id...)
		}
		src, dst := node(r.Src), node(r.Dst)
		label, style := []string{r.PortName()}, ""
		if r.Service != "" && r.Dst.Kind != policy.KindService {
			label[0] += " via " + r.Service
		}
		label = append(label, text.Count(r.Opened, "flow"))
		switch {
		case r.Failed() > 0:
			label, style = append(label, r.Failures()), ", color=red, style=bold"
		case r.Audited > 0:
			label, style = append(label, r.Failures()), ", color=orange, style=dashed"
		}
		fmt.Fprintf(&b, "  %s -> %s [label=%s%s];\n", src, dst, quote(label...), style)
	}
	b.WriteString("}\n")
	return b.String()
}

// Graphviz reads escapes and HTML entities even in a quoted string.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

// quote returns lines of untrusted text as one string of DOT.
func quote(lines ...string) string {
	return `"` + text.Join(lines, `\n`, func(line string) string { return dotEscapes.Replace(text.Line(line)) }) + `"`
}
