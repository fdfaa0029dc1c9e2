package bpf

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/cilium/ebpf"
)

// schemaPin holds a folder's schema as JSON. It is the first pin to come and the
// last to go, and marks the folder as ours.
const schemaPin = "juneau_schema"

// folderName matches a layout's folder, and one that was set aside from it.
var folderName = regexp.MustCompile(`^v\d+(-\d+)?$`)

// LayoutDir returns the folder below pinDir that this layout is pinned in.
func LayoutDir(pinDir string) string {
	return filepath.Join(pinDir, fmt.Sprintf("v%d", LayoutVersion))
}

// folder is pinned maps of one layout.
type folder struct {
	dir string
	// schema has no maps if its encoding is unknown.
	schema schema
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) has(name string) bool {
	_, err := os.Stat(f.path(name))
	return err == nil
}

func readFolder(dir string) (folder, error) {
	f := folder{dir: dir}
	m, err := ebpf.LoadPinnedMap(f.path(schemaPin), nil)
	if err != nil {
		return f, err
	}
	defer m.Close()
	text, err := m.LookupBytes(uint32(0))
	if err != nil {
		return f, fmt.Errorf("read %s: %w", f.path(schemaPin), err)
	}
	if json.Unmarshal(text, &f.schema) != nil || f.schema.Version != schemaVersion {
		f.schema = schema{}
	}
	return f, nil
}

// readFolders returns the folders of every layout, this one's first.
func readFolders(pinDir string) ([]folder, error) {
	entries, err := os.ReadDir(pinDir)
	if err != nil {
		return nil, err
	}
	var folders []folder
	for _, entry := range entries {
		if !entry.IsDir() || !folderName.MatchString(entry.Name()) {
			continue
		}
		switch f, err := readFolder(filepath.Join(pinDir, entry.Name())); {
		case errors.Is(err, os.ErrNotExist):
		case err != nil:
			return nil, err
		case f.dir == LayoutDir(pinDir):
			folders = append([]folder{f}, folders...)
		default:
			folders = append(folders, f)
		}
	}
	return folders, nil
}

// create makes the folder and pins its schema, unless that has been done.
func (f folder) create() error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil || f.has(schemaPin) {
		return err
	}
	text, err := json.Marshal(f.schema)
	if err != nil {
		return err
	}
	m, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: schemaPin, Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(text)), MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: text}},
	})
	if err != nil {
		return err
	}
	defer m.Close()
	return m.Pin(f.path(schemaPin))
}

// aside returns a folder beside this one that holds nothing yet.
func (f folder) aside() folder {
	for n := 1; ; n++ {
		if next := (folder{fmt.Sprintf("%s-%d", f.dir, n), f.schema}); !next.has(".") {
			return next
		}
	}
}

func (f folder) remove() error {
	pins, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	for _, pin := range pins {
		if pin.Name() != schemaPin {
			if err := os.Remove(f.path(pin.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(f.dir)
}

// Unpin removes the maps of every layout from pinDir.
func Unpin(pinDir string) error {
	folders, err := readFolders(pinDir)
	for _, f := range folders {
		err = errors.Join(err, f.remove())
	}
	return errors.Join(err, os.RemoveAll(LayoutDir(pinDir)))
}
