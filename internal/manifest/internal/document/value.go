package document

import (
	"iter"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const nullTag = "!!null"

// Value is a part of a document. The zero Value is null.
type Value struct{ node *yaml.Node }

// IsNull reports whether the value is missing or null.
func (v Value) IsNull() bool {
	return v.node == nil || v.node.Kind == yaml.ScalarNode && v.node.Tag == nullTag
}

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.node != nil && v.node.Kind == yaml.SequenceNode }

// IsMapping reports whether the value is a mapping.
func (v Value) IsMapping() bool { return v.node != nil && v.node.Kind == yaml.MappingNode }

// isString reports whether a scalar is neither a number nor a boolean.
func (v Value) isString() bool {
	tag := v.node.ShortTag()
	return tag != "!!int" && tag != "!!float" && tag != "!!bool"
}

// Text returns a scalar as it was written, and "" for anything else.
func (v Value) Text() string {
	if v.IsNull() {
		return ""
	}
	return v.node.Value
}

// Items returns the items of a list.
func (v Value) Items() []Value {
	if !v.IsList() {
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = Value{node}
	}
	return items
}

// Get returns the value of a mapping's key.
func (v Value) Get(key string) Value {
	value, _ := v.step(key)
	return value
}

// Line returns the line of a field such as spec.ingress[0].cidr, or that of its
// nearest parent if it is missing.
func (v Value) Line(field string) int {
	if v.node == nil {
		return 0
	}
	line := v.node.Line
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
		next, at := v.step(name)
		if at == 0 {
			break
		}
		v, line = next, at
	}
	return line
}

// step returns a key's value or a list's item, with its line, or else line 0.
func (v Value) step(name string) (Value, int) {
	if i, err := strconv.Atoi(name); err == nil && v.IsList() && i >= 0 && i < len(v.node.Content) {
		return Value{v.node.Content[i]}, v.node.Content[i].Line
	}
	for key, value := range v.entries() {
		if key.Value == name {
			return value, key.Line
		}
	}
	return Value{}, 0
}

func (v Value) entries() iter.Seq2[*yaml.Node, Value] {
	return func(yield func(*yaml.Node, Value) bool) {
		if !v.IsMapping() {
			return
		}
		for i := 0; i+1 < len(v.node.Content); i += 2 {
			if !yield(v.node.Content[i], Value{v.node.Content[i+1]}) {
				return
			}
		}
	}
}

// describe names a value for an error.
func (v Value) describe() string {
	const maxShown = 60
	switch text := []rune(v.Text()); {
	case v.IsList():
		return "a list"
	case v.IsMapping():
		return "a mapping"
	case len(text) > maxShown:
		return strconv.Quote(string(text[:maxShown]) + "…")
	}
	return strconv.Quote(v.Text())
}
