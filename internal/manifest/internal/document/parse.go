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
	// Misspelt is set for an Unknown field that is close to a known one.
	Misspelt bool
	// Blank is set for what Decoder.Blank objects to. The field keeps its zero value.
	Blank bool
	// Repeated is set for a key that is given twice. The last value is kept, as kubectl keeps it.
	Repeated bool
}

// Parse calls visit with each of a file's documents but the empty ones, until the first fault in
// the syntax. It holds one document at a time, since a tree takes some forty times the size of its text.
func Parse(data []byte, visit func(Value)) *Fault {
	text, fault := decodeText(data)
	if fault != nil {
		return fault
	}
	next := yamlDocuments(text)
	if isJSON(text) {
		next = jsonDocuments(text)
	}
	aliases := &expansion{sizes: map[*yaml.Node]int{}}
	for {
		node, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return syntaxFault(text, err)
		}
		if node, _, fault = aliases.resolve(node); fault != nil {
			return fault
		}
		if value := (Value{node}); !value.IsNull() {
			visit(value)
		}
	}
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
	if !bytes.ContainsRune(text, '\r') && !bytes.ContainsRune(text, '\ufeff') {
		return text, nil
	}
	return []byte(lineEnds.Replace(string(text))), nil
}

// yamlDocuments returns a function that gives the next document, or io.EOF.
func yamlDocuments(text []byte) func() (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	return func() (*yaml.Node, error) {
		var document yaml.Node
		if err := decoder.Decode(&document); err != nil {
			return nil, err
		}
		return document.Content[0], nil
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
