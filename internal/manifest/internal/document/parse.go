// Package document reads YAML and JSON into Go structs, and remembers the line
// of every field. It reports every fault that it meets, not only the first.
package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Fault is something wrong with a file's text or with the shape of a value.
type Fault struct {
	// Line is 0 when unknown.
	Line    int
	Field   string
	Message string
	// Unknown marks a field that the struct does not have.
	Unknown bool
}

// Parse returns a file's documents, without the empty ones. After a fault in the
// syntax, it returns those that came before it.
func Parse(data []byte) ([]Value, *Fault) {
	text, fault := decodeText(data)
	if fault != nil {
		return nil, fault
	}
	nodes, isJSON := parseJSON(text)
	if !isJSON {
		nodes, fault = parseYAML(text)
	}
	var values []Value
	aliases := &expansion{sizes: map[*yaml.Node]int{}}
	for _, node := range nodes {
		node, _, err := aliases.resolve(node)
		if err != nil {
			return values, err
		}
		if value := (Value{node}); !value.IsNull() {
			values = append(values, value)
		}
	}
	return values, fault
}

// lineEnds also removes the byte order marks that files joined with cat keep.
var lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\ufeff", "\n", "\r\n", "\n", "\r", "\n")

// decodeText returns UTF-8 with Unix line ends.
func decodeText(data []byte) ([]byte, *Fault) {
	unmarked := encoding.UTF8Validator
	// YAML takes a zero in the first two bytes for UTF-16 without a byte order mark.
	if zero := bytes.IndexByte(data, 0); zero == 0 || zero == 1 {
		unmarked = unicode.UTF16(zero == 1, unicode.IgnoreBOM).NewDecoder()
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unmarked), data)
	if err != nil {
		return nil, &Fault{Line: bytes.Count(text, []byte("\n")) + 1, Message: "the text is not UTF-8: save the file as UTF-8"}
	}
	return []byte(lineEnds.Replace(string(text))), nil
}

func parseYAML(text []byte) ([]*yaml.Node, *Fault) {
	var nodes []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nodes, syntaxFault(text, err)
		}
		nodes = append(nodes, document.Content...)
	}
}

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// syntaxFault quotes the line and the one before it, which makes a tab or a no-break space visible.
func syntaxFault(text []byte, err error) *Fault {
	match := yamlError.FindStringSubmatch(err.Error())
	fault := &Fault{Message: "invalid YAML: " + match[2]}
	if looksLikeJSON(text) {
		fault.Message = "invalid JSON or YAML: " + match[2]
	}
	// The parser leaves out the number of the first line.
	if fault.Line, _ = strconv.Atoi(match[1]); fault.Line == 0 && strings.HasPrefix(match[2], "found ") {
		fault.Line = 1
	}
	if lines := bytes.SplitN(text, []byte("\n"), fault.Line+1); fault.Line > 0 && fault.Line <= len(lines) {
		fault.Message += fmt.Sprintf(", near %.80q", bytes.Join(lines[max(0, fault.Line-2):fault.Line], []byte("\n")))
	}
	return fault
}
