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
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NoComments is the message for a comment as in C.
const NoComments = "JSON has no comments, and those of YAML begin with #"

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
	aliases := newExpansion()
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

// decodeText returns UTF-8 with Unix line ends.
func decodeText(data []byte) ([]byte, *Fault) {
	// UTF-16 without a byte order mark shows in its first character, which is ASCII.
	var fallback transform.Transformer = transform.Nop
	switch {
	case len(data) < 2:
	case data[0] != 0 && data[1] == 0:
		fallback = textunicode.UTF16(textunicode.LittleEndian, textunicode.IgnoreBOM).NewDecoder()
	case data[0] == 0 && data[1] != 0:
		fallback = textunicode.UTF16(textunicode.BigEndian, textunicode.IgnoreBOM).NewDecoder()
	}
	text, _, err := transform.Bytes(textunicode.BOMOverride(fallback), data)
	if err != nil {
		return nil, &Fault{Message: "the file is neither UTF-8 nor UTF-16: save it as UTF-8"}
	}
	// Files joined with cat keep their byte order marks.
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if message := unreadable(line); message != "" {
			return nil, &Fault{Line: number, Message: message}
		}
	}
	return text, nil
}

// unreadable finds what the YAML parser would refuse without naming a line.
func unreadable(line []byte) string {
	if !utf8.Valid(line) {
		return "the text is not UTF-8: save the file as UTF-8"
	}
	if i := bytes.IndexFunc(line, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' || r == unicode.MaxASCII }); i >= 0 {
		return fmt.Sprintf("the text has the control character %U: remove it", rune(line[i]))
	}
	return ""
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

var (
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	// causes are the usual reasons behind the parser's more cryptic errors.
	causes = []struct {
		line    *regexp.Regexp
		message string
	}{
		{regexp.MustCompile(`^(<{7} |={7}\s|>{7} )`), "the file has an unresolved merge conflict"},
		{regexp.MustCompile("^```"), "the line is a Markdown code fence: remove it"},
		{regexp.MustCompile(`^\s*(//|/\*)`), NoComments},
		{regexp.MustCompile(`^ *\t\s*[^\s#"{}\[\]]`), "the line is indented with a tab: use spaces"},
		{regexp.MustCompile(`^[ -]*([\w./-]+:)?\x{a0}`), "the line has a no-break space: use plain spaces"},
	}
)

// nearby is how far from its cause the parser may stumble, in lines.
const nearby = 2

func syntaxFault(text []byte, err error) *Fault {
	match := yamlError.FindStringSubmatch(err.Error())
	// The parser leaves out the number of the first line.
	stumbled, _ := strconv.Atoi(match[1])
	prefix := "invalid YAML: "
	if looksLikeJSON(text) {
		prefix = "invalid JSON or YAML: "
	}
	number := 0
	for line := range bytes.Lines(text) {
		if number++; number < stumbled-nearby || number > stumbled+nearby {
			continue
		}
		for _, cause := range causes {
			if cause.line.Match(line) {
				return &Fault{Line: number, Message: prefix + cause.message}
			}
		}
	}
	return &Fault{Line: stumbled, Message: prefix + match[2]}
}
