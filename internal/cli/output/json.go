package output

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"strconv"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
)

// WriteJSON writes v as one line.
func WriteJSON(w io.Writer, v any) error {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return err
	}
	// encoding/json leaves DEL, C1 controls and bidirectional overrides as they are.
	return writeEscaped(w, buf.Bytes())
}

func writeEscaped(w io.Writer, document []byte) error {
	out := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if r == '\n' {
			out = append(out, '\n')
		} else {
			out = text.AppendJSONRune(out, r)
		}
	}
	_, err := w.Write(out)
	return err
}

// WriteYAML writes v as one document, with the field names of its JSON form.
func WriteYAML(w io.Writer, v any) error {
	var buf bytes.Buffer
	if err := WriteJSON(&buf, v); err != nil {
		return err
	}
	document, err := yaml.JSONToYAML(buf.Bytes())
	if err != nil {
		return err
	}
	// The library leaves bidirectional overrides as they are.
	return writeEscaped(w, document)
}

// WriteList writes items as a YAML list, or else as a line of JSON each.
func WriteList[T any](w io.Writer, items []T, format Format) error {
	if format == YAML {
		return WriteYAML(w, items)
	}
	out := bufio.NewWriter(w)
	for i := range items {
		if err := WriteJSON(out, &items[i]); err != nil {
			return err
		}
	}
	return out.Flush()
}

// appendScalar appends a cell in a form that is both JSON and YAML.
func appendScalar(b []byte, c *filter.Column, v filter.Value) []byte {
	if v.Absent {
		return append(b, "null"...)
	}
	switch c.Kind {
	case filter.Number, filter.Port, filter.Epoch, filter.Flags:
		return strconv.AppendUint(b, v.Number, 10)
	case filter.Bool:
		return strconv.AppendBool(b, v.Number != 0)
	case filter.Duration:
		return appendSeconds(b, time.Duration(v.Number))
	case filter.Text, filter.Pod, filter.Names:
		return text.AppendJSON(b, v.Text)
	case filter.Enum:
		if e := c.Lookup(v.Number); e != nil {
			return text.AppendJSON(b, e.Label)
		}
	case filter.Address, filter.Prefix, filter.Protocol:
	}
	// A number without a name is still a string, so that a field keeps one type.
	return append(c.AppendText(append(b, '"'), v), '"')
}

func appendSeconds(b []byte, d time.Duration) []byte {
	ms := d.Milliseconds()
	b = strconv.AppendInt(b, ms/1000, 10)
	return append(b, '.', byte('0'+ms/100%10), byte('0'+ms/10%10), byte('0'+ms%10))
}
