package document

import (
	"slices"
	"strconv"
	"strings"
	"unique"

	"go.yaml.in/yaml/v3"
)

// Document is the Value of one object, and the lines of its fields, which outlast the Value.
type Document struct {
	Value

	// root has line 0 until a line is asked for.
	root outline
}

// outline is where a value and its parts were written.
type outline struct {
	// key is zero for an item of a list.
	key   unique.Handle[string]
	line  int
	parts []outline
}

// Release makes the Value null, so that its tree can be freed. Line still works, and no longer writes.
func (d *Document) Release() {
	d.outline()
	d.Value = Value{}
}

func (d *Document) outline() outline {
	if d.root.line == 0 && d.node != nil {
		d.root = outline{line: d.node.Line, parts: partsOf(d.Value, map[*yaml.Node][]outline{})}
	}
	return d.root
}

// partsOf outlines the items of a list or the entries of a mapping. Aliases share the outline of their anchor.
func partsOf(v Value, anchors map[*yaml.Node][]outline) []outline {
	parts, known := anchors[v.node]
	switch {
	case known:
	case v.IsList():
		parts = make([]outline, len(v.node.Content))
		for i, item := range v.node.Content {
			parts[i] = outline{line: item.Line, parts: partsOf(Value{item}, anchors)}
		}
	case v.IsMapping():
		parts = make([]outline, 0, len(v.node.Content)/2)
		for key, value := range v.entries() {
			parts = append(parts, outline{unique.Make(key.Value), key.Line, partsOf(value, anchors)})
		}
	}
	if v.node.Anchor != "" {
		anchors[v.node] = parts
	}
	return parts
}

// Line returns the line of a field such as spec.ingress[0].cidr, or that of its
// nearest parent if it is missing. It returns 0 for a nil Document.
func (d *Document) Line(field string) int {
	if d == nil {
		return 0
	}
	at := d.outline()
	for field != "" {
		var name string
		if rest, ok := strings.CutPrefix(field, "["); ok {
			name, field, _ = strings.Cut(rest, "]")
		} else if i := strings.IndexAny(field, ".["); i >= 0 {
			name, field = field[:i], field[i:]
		} else {
			name, field = field, ""
		}
		field = strings.TrimPrefix(field, ".")
		i := at.index(name)
		if i < 0 {
			break
		}
		at = at.parts[i]
	}
	return at.line
}

// index returns the place among the parts of a list's index or a mapping's key, or a negative number.
func (o outline) index(name string) int {
	if i, err := strconv.Atoi(name); err == nil && i < len(o.parts) && len(o.parts) > 0 && o.parts[0].key == (unique.Handle[string]{}) {
		return i
	}
	key := unique.Make(name)
	return slices.IndexFunc(o.parts, func(part outline) bool { return part.key == key })
}
