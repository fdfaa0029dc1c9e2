//go:build linux

package installer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/containernetworking/cni/pkg/version"
)

// pluginType is both the plugin's type in a conflist and its binary's name.
const pluginType = "juneau-cni"

// entry is one element of a conflist's plugins, as far as it matters here.
type entry struct {
	Type   string `json:"type"`
	Socket string `json:"socket,omitempty"`
}

// span is where an element of a list lies in the text of a configuration. Edits
// splice that text, so every other byte stays as the primary CNI wrote it.
type span struct {
	start, end int
	// kind is the element's type, if it has one.
	kind string
}

func (s span) ours() bool { return s.kind == pluginType }

func (s span) in(data []byte) []byte { return data[s.start:s.end] }

// replaced returns a copy of data with text in the span's place.
func (s span) replaced(data, text []byte) []byte {
	return slices.Concat(data[:s.start], text, data[s.end:])
}

// header is what a conflist and a plain configuration have in common.
type header struct {
	CNIVersion string `json:"cniVersion,omitempty"`
	Name       string `json:"name"`
}

func parseHeader(data []byte) (header, error) {
	var h header
	if err := json.Unmarshal(data, &h); err != nil {
		return header{}, fmt.Errorf("not a network configuration: %w", err)
	}
	if h.Name == "" {
		return header{}, errors.New("the network has no name")
	}
	return h, nil
}

// locate returns the entries of a conflist, of which there is at least one.
func locate(data []byte) ([]span, error) {
	if _, err := parseHeader(data); err != nil {
		return nil, err
	}
	spans, err := elements(data, "plugins")
	if err != nil {
		return nil, err
	}
	if len(spans) == 0 {
		return nil, errors.New("it lists no plugins")
	}
	if i := slices.IndexFunc(spans, func(s span) bool { return s.kind == "" }); i >= 0 {
		return nil, fmt.Errorf("plugin %d has no type", i+1)
	}
	return spans, nil
}

// elements returns those of the list that a JSON object has under a key.
func elements(object []byte, key string) ([]span, error) {
	dec := json.NewDecoder(bytes.NewReader(object))
	if _, err := dec.Token(); err != nil {
		return nil, err
	}
	var spans []span
	for dec.More() {
		name, err := dec.Token()
		if err != nil {
			return nil, err
		}
		if name == key {
			spans, err = readList(dec, key)
		} else {
			err = dec.Decode(new(json.RawMessage))
		}
		if err != nil {
			return nil, err
		}
	}
	return spans, nil
}

func readList(dec *json.Decoder, key string) ([]span, error) {
	if open, err := dec.Token(); err != nil || open != json.Delim('[') {
		return nil, fmt.Errorf("%q is not a list", key)
	}
	var spans []span
	for dec.More() {
		var raw json.RawMessage
		if err := dec.Decode(&raw); err != nil {
			return nil, err
		}
		end := int(dec.InputOffset())
		spans = append(spans, span{end - len(raw), end, typeOf(raw)})
	}
	_, err := dec.Token()
	return spans, err
}

func typeOf(plugin []byte) string {
	var p struct {
		Type string `json:"type"`
	}
	if json.Unmarshal(plugin, &p) != nil {
		return ""
	}
	return p.Type
}

// chain returns the conflist with the plugin at its end. An entry that is there
// keeps its place, or two installers that both want to be last would never rest.
// It keeps its socket too, unless one is given.
func chain(data []byte, socket string) ([]byte, error) {
	spans, err := locate(data)
	if err != nil {
		return nil, err
	}
	h, _ := parseHeader(data)
	if h.CNIVersion != "" && !slices.Contains(version.All.SupportedVersions(), h.CNIVersion) {
		return nil, fmt.Errorf("%s does not speak cniVersion %q", pluginType, h.CNIVersion)
	}
	want := entry{pluginType, socket}
	text, err := json.Marshal(want)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(spans, span.ours); i >= 0 {
		var have entry
		s := spans[i]
		if socket == "" || json.Unmarshal(s.in(data), &have) == nil && have == want {
			return data, nil
		}
		return s.replaced(data, text), nil
	}
	last := spans[len(spans)-1]
	indent := data[len(bytes.TrimRight(data[:last.start], " \t\r\n")):last.start]
	return slices.Concat(data[:last.end], []byte(","), indent, text, data[last.end:]), nil
}

// unchain undoes chain.
func unchain(data []byte) ([]byte, error) {
	for {
		spans, err := locate(data)
		if err != nil {
			return nil, err
		}
		switch i := slices.IndexFunc(spans, span.ours); {
		case i < 0:
			return data, nil
		case len(spans) == 1:
			return nil, fmt.Errorf("%s is its only plugin", pluginType)
		case i == 0:
			data = slices.Concat(data[:spans[0].start], data[spans[1].start:])
		default:
			data = slices.Concat(data[:spans[i-1].end], data[spans[i].end:])
		}
	}
}

// list is a conflist as this package writes one.
type list struct {
	header
	Plugins []json.RawMessage `json:"plugins"`
}

// wrap returns the conflist that stands in for a plain configuration. It keeps the
// entries that other installers, such as Istio's, have added to the old stand-in.
// It returns old itself if that says the same, however they have formatted it.
func wrap(plain, old []byte) ([]byte, error) {
	h, err := parseHeader(plain)
	if err != nil {
		return nil, err
	}
	kind := typeOf(plain)
	if kind == "" {
		return nil, errors.New("it has no type")
	}
	var have list
	if _, err := locate(old); err != nil || json.Unmarshal(old, &have) != nil {
		have = list{Plugins: make([]json.RawMessage, 1)}
	}
	primary := max(0, slices.IndexFunc(have.Plugins, func(p json.RawMessage) bool { return typeOf(p) == kind }))
	if have.header == h && sameJSON(have.Plugins[primary], plain) {
		return old, nil
	}
	have.header, have.Plugins[primary] = h, plain
	text, err := json.MarshalIndent(have, "", "  ")
	return append(text, '\n'), err
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// namesPlugin reports whether text has the plugin's type as a JSON string.
func namesPlugin(text []byte) bool { return bytes.Contains(text, []byte(`"`+pluginType+`"`)) }
