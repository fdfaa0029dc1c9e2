// Package internal_test holds the layout that CONTRIBUTING.md describes.
package internal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/juneau-top/juneau-top/"

// order lists the folders from the bottom up. Each may import only those before it.
var order = []string{
	"api", "internal/text", "internal/install", "internal/kube",
	"internal/policy", "internal/filter", "internal/maptable", "bpf", "internal/flow", "internal/event", "trace",
	"internal/manifest", "internal/explain", "internal/client", "internal/journey", "internal/suggest", "internal/cli",
	"internal/cni", "internal/controller", "internal/lab",
	"mapview", "node", "tui", "cmd",
	"internal/testenv", "tools", "e2e",
}

// rigs are the packages within the product's folders that only tests import.
var rigs = []string{"node/internal/rig"}

func folderOf(dir string) string {
	parts := strings.Split(dir, "/")
	if parts[0] == "internal" && len(parts) > 1 {
		return path.Join(parts[:2]...)
	}
	return parts[0]
}

func TestInternalHasFewFolders(t *testing.T) {
	const most = 18
	entries, err := os.ReadDir(".")
	folders := slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !e.IsDir() })
	if err != nil || len(folders) > most {
		t.Errorf("internal/ has %d folders, want at most %d: %v", len(folders), most, err)
	}
}

func TestImportsRunOneWay(t *testing.T) {
	err := fs.WalkDir(os.DirFS(".."), ".", func(name string, _ fs.DirEntry, err error) error {
		dir := path.Dir(name)
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || slices.Contains(rigs, dir) {
			return err
		}
		own := slices.Index(order, folderOf(dir))
		if own < 0 {
			t.Errorf("%s: its folder has no place in the order", name)
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			imported, ours := strings.CutPrefix(imported, module)
			if ours && (slices.Index(order, folderOf(imported)) > own || slices.Contains(rigs, imported)) {
				t.Errorf("%s imports %s, which lies above it", name, imported)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
