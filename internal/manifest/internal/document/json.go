package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

const maxJSONDepth = 1000

func looksLikeJSON(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 0 && (text[0] == '{' || text[0] == '[')
}

// parseJSON reads a stream of JSON values. The YAML parser would refuse some:
// those that follow one another as jq prints them, and surrogate pairs.
func parseJSON(text []byte) (nodes []*yaml.Node, ok bool) {
	if !looksLikeJSON(text) {
		return nil, false
	}
	p := jsonParser{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	for p.decoder.More() {
		node, ok := p.value(0)
		if !ok {
			return nil, false
		}
		nodes = append(nodes, node)
	}
	_, err := p.decoder.Token()
	return nodes, errors.Is(err, io.EOF)
}

type jsonParser struct {
	decoder *json.Decoder
	text    []byte
	// line is that of offset.
	offset int64
	line   int
}

func (p *jsonParser) value(depth int) (*yaml.Node, bool) {
	token, err := p.decoder.Token()
	if err != nil || depth > maxJSONDepth {
		return nil, false
	}
	p.line += bytes.Count(p.text[p.offset:p.decoder.InputOffset()], []byte("\n"))
	p.offset = p.decoder.InputOffset()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case nil:
		node.Tag = nullTag
	case string:
		node.Tag, node.Value = "!!str", token
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.decoder.More() {
			child, ok := p.value(depth + 1)
			if !ok {
				return nil, false
			}
			node.Content = append(node.Content, child)
		}
		_, err = p.decoder.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err == nil
}
