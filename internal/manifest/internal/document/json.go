package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

func looksLikeJSON(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 0 && (text[0] == '{' || text[0] == '[')
}

// isJSON reports whether text is a stream of JSON values. The YAML parser would refuse
// some: those that follow one another as jq prints them, and surrogate pairs.
func isJSON(text []byte) bool {
	if !looksLikeJSON(text) {
		return false
	}
	var value json.RawMessage
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		if err := decoder.Decode(&value); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// jsonDocuments returns a function that gives the next value, or io.EOF. The text
// must have passed isJSON, which also bounds its depth.
func jsonDocuments(text []byte) func() (*yaml.Node, error) {
	p := &jsonParser{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	return p.value
}

type jsonParser struct {
	decoder *json.Decoder
	text    []byte
	// line is that of offset.
	offset int64
	line   int
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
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
			child, err := p.value()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = p.decoder.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}
