//go:build linux

package installer

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
)

// Each time that thin Multus starts, it copies the first configuration whose name does
// not begin with multusFile into that file, as its first delegate. A stand-in has to sort
// before multusFile, so Multus would copy it, and with it itself. The plugin therefore
// goes into the delegate. Thick Multus has another type, and passes over the stand-in.
const (
	multusFile = "00-multus.conf"
	multusType = "multus"
)

func isThinMultus(path string) bool {
	if filepath.Base(path) != multusFile {
		return false
	}
	data, _ := os.ReadFile(path) // Whoever reads it next reports the error.
	_, ok := firstDelegate(data)
	return ok
}

// firstDelegate finds the Pods' own network in a configuration of thin Multus.
func firstDelegate(plugin []byte) (span, bool) {
	delegates, _ := elements(plugin, "delegates") // An error leaves none.
	if typeOf(plugin) != multusType || len(delegates) == 0 {
		return span{}, false
	}
	return delegates[0], true
}

// editDelegate changes the first delegate, if there is one. It first undoes the
// nesting that came of the stand-in which earlier releases made for multusFile.
func editDelegate(plugin []byte, change func([]byte) ([]byte, error)) ([]byte, error) {
	at, ok := firstDelegate(plugin)
	if !ok {
		return plugin, nil
	}
	delegate, err := change(innermost(at.in(plugin)))
	return at.replaced(plugin, delegate), err
}

// innermost returns the network that a delegate leads to through copies of the stand-in.
func innermost(delegate []byte) []byte {
	plugins, err := locate(delegate)
	if err != nil || !slices.ContainsFunc(plugins, span.ours) {
		return delegate
	}
	multus := plugins[0].in(delegate)
	if at, ok := firstDelegate(multus); ok {
		return innermost(at.in(multus))
	}
	return delegate
}

// chainDelegate is chain for thin Multus.
func chainDelegate(multus []byte, socket string) ([]byte, error) {
	return editDelegate(multus, func(delegate []byte) ([]byte, error) {
		if typeOf(delegate) != "" {
			delegate = enclose(delegate)
		}
		return chain(delegate, socket)
	})
}

// unchainDelegate undoes chainDelegate.
func unchainDelegate(multus []byte) ([]byte, error) {
	return editDelegate(multus, func(delegate []byte) ([]byte, error) {
		if !namesPlugin(delegate) {
			return delegate, nil
		}
		delegate, err := unchain(delegate)
		if plugins, _ := locate(delegate); len(plugins) == 1 && bytes.Equal(delegate, enclose(plugins[0].in(delegate))) {
			return plugins[0].in(delegate), nil
		}
		return delegate, err
	})
}

// enclose makes a conflist of a plain configuration, whose bytes it keeps.
func enclose(plain []byte) []byte {
	h, _ := parseHeader(plain) // chain refuses the result if it has no name.
	head, _ := json.Marshal(h) // Strings always marshal.
	return slices.Concat(head[:len(head)-1], []byte(`,"plugins":[`), plain, []byte("]}"))
}
