package document

import (
	"iter"
	"strconv"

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

// Get returns the value of a mapping's key, and the last if it is given twice.
func (v Value) Get(key string) (found Value) {
	for k, value := range v.entries() {
		if k.Value == key {
			found = value
		}
	}
	return found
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
