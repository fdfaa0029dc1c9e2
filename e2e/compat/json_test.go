//go:build linux

package compat

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
)

// leaf is a string, number or boolean in some JSON, or the mere presence of a list.
type leaf struct {
	// path reads like [0].steps[shop/db ingress NetworkACL].verdict.
	path, kind string
	value      any
}

// leaves flattens lines of JSON, taken as one list.
func leaves(t *testing.T, lines string) (all []leaf) {
	t.Helper()
	number := 0
	for line := range strings.Lines(lines) {
		var row any
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatalf("decode %q: %v", line, err)
		}
		all = flatten(all, key(number, row), row)
		number++
	}
	return all
}

func flatten(all []leaf, path string, value any) []leaf {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			all = flatten(all, path+"."+name, field)
		}
	case []any:
		all = append(all, leaf{path, "list", nil})
		for i, element := range value {
			all = flatten(all, path+key(i, element), element)
		}
	case string:
		all = append(all, leaf{path, "string", value})
	case float64:
		all = append(all, leaf{path, "number", value})
	case bool:
		all = append(all, leaf{path, "boolean", value})
	}
	return all
}

// key names a list's element by what it is about, so that a new one moves no other.
func key(index int, element any) string {
	object, _ := element.(map[string]any)
	var words []string
	for _, name := range []string{"change", "code", "object", "from", "to", "pod", "direction", "layer"} {
		if word, ok := object[name].(string); ok {
			words = append(words, word)
		}
	}
	if words == nil {
		words = []string{strconv.Itoa(index)}
	}
	return "[" + strings.Join(words, " ") + "]"
}
