package document

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// MaxExpansion bounds the values that aliases may add to one file. Sharing one
// list of 256 ports among 1,024 rules takes a tenth of it.
const MaxExpansion = 8_000_000

// bytesPerValue makes a long string count as several values.
const bytesPerValue = 32

// expansion removes aliases and merge keys from a file's trees, by sharing nodes.
type expansion struct {
	// sizes holds the expanded size of each anchor whose node has ended.
	sizes map[*yaml.Node]int
	added int
}

func (e *expansion) resolve(node *yaml.Node) (*yaml.Node, int, *Fault) {
	if node.Kind == yaml.AliasNode {
		size, ended := e.sizes[node.Alias]
		if !ended {
			return nil, 0, &Fault{Line: node.Line, Message: fmt.Sprintf("the alias *%s is inside its own anchor", node.Value)}
		}
		if e.added += size; e.added > MaxExpansion {
			return nil, 0, &Fault{Line: node.Line, Message: fmt.Sprintf("aliases expand to more than %d values", MaxExpansion)}
		}
		return node.Alias, size, nil
	}
	size := 1 + len(node.Value)/bytesPerValue
	for i, child := range node.Content {
		resolved, childSize, fault := e.resolve(child)
		if fault != nil {
			return nil, 0, fault
		}
		node.Content[i] = resolved
		size += childSize
	}
	if node.Anchor != "" {
		e.sizes[node] = size
	}
	if node.Kind == yaml.MappingNode {
		return node, size, merge(node)
	}
	return node, size, nil
}

// merge replaces each << by the entries that the mapping does not have yet.
func merge(node *yaml.Node) *Fault {
	var own, sources []*yaml.Node
	for key, value := range (Value{node}).entries() {
		switch {
		case key.Tag != "!!merge":
			own = append(own, key, value.node)
		case value.IsList():
			sources = append(sources, value.node.Content...)
		default:
			sources = append(sources, value.node)
		}
	}
	node.Content = own
	if len(sources) == 0 {
		return nil
	}
	// origin lets a key that one source repeats through, for Decode to report.
	origin := map[string]int{}
	for key := range (Value{node}).entries() {
		origin[key.Value] = -1
	}
	for i, source := range sources {
		if source.Kind != yaml.MappingNode {
			return &Fault{Line: node.Line, Message: "the merge key << takes a mapping or a list of mappings"}
		}
		for key, value := range (Value{source}).entries() {
			if from, seen := origin[key.Value]; !seen || from == i {
				origin[key.Value] = i
				node.Content = append(node.Content, key, value.node)
			}
		}
	}
	return nil
}
