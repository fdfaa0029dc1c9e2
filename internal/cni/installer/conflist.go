//go:build linux

package installer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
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

// span is where a plugin's entry lies in the text of a conflist. Edits splice
// that text, so every other byte stays as the primary CNI wrote it.
type span struct {
	start, end int
	ours       bool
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
	dec := json.NewDecoder(bytes.NewReader(data))
	if _, err := dec.Token(); err != nil {
		return nil, err
	}
	var spans []span
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return nil, err
		}
		if key == "plugins" {
			spans, err = locateElements(dec)
		} else {
			err = dec.Decode(new(json.RawMessage))
		}
		if err != nil {
			return nil, err
		}
	}
	if len(spans) == 0 {
		return nil, errors.New("it lists no plugins")
	}
	return spans, nil
}

func locateElements(dec *json.Decoder) ([]span, error) {
	if open, err := dec.Token(); err != nil || open != json.Delim('[') {
		return nil, errors.New(`"plugins" is not a list`)
	}
	var spans []span
	for dec.More() {
		var raw json.RawMessage
		if err := dec.Decode(&raw); err != nil {
			return nil, err
		}
		kind := typeOf(raw)
		if kind == "" {
			return nil, fmt.Errorf("plugin %d has no type", len(spans)+1)
		}
		end := int(dec.InputOffset())
		spans = append(spans, span{end - len(raw), end, kind == pluginType})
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
	if i := slices.IndexFunc(spans, func(s span) bool { return s.ours }); i >= 0 {
		var have entry
		s := spans[i]
		if socket == "" || json.Unmarshal(data[s.start:s.end], &have) == nil && have == want {
			return data, nil
		}
		return slices.Concat(data[:s.start], text, data[s.end:]), nil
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
		switch i := slices.IndexFunc(spans, func(s span) bool { return s.ours }); {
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

// wrap returns a conflist whose one plugin is a plain configuration.
func wrap(data []byte) ([]byte, error) {
	h, err := parseHeader(data)
	if err != nil {
		return nil, err
	}
	if typeOf(data) == "" {
		return nil, errors.New("it has no type")
	}
	list, err := json.MarshalIndent(struct {
		header
		Plugins []json.RawMessage `json:"plugins"`
	}{h, []json.RawMessage{data}}, "", "  ")
	return append(list, '\n'), err
}
