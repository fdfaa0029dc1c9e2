package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// Pinned is a map that an agent of any layout has pinned.
type Pinned struct {
	*ebpf.Map

	path string
	// theirs is the map's shape, and ours that of its namesake in this layout.
	theirs, ours shape
}

func (f folder) open(name string, ours schema) (Pinned, error) {
	m, err := ebpf.LoadPinnedMap(f.path(name), nil)
	return Pinned{m, f.path(name), f.schema.Maps[name], ours.Maps[name]}, err
}

// PinnedMaps is the maps of one name. There are several only during an upgrade.
type PinnedMaps []Pinned

// OpenPinned opens each map of that name below pinDir once, this layout's first.
// It returns at least one.
func OpenPinned(pinDir, name string) (PinnedMaps, error) {
	maps, err := openPinned(pinDir, name)
	switch {
	case err == nil && len(maps) > 0:
		return maps, nil
	case err == nil, errors.Is(err, os.ErrNotExist):
		err = notPinned(fmt.Sprintf("no agent has pinned %s in %s: is that the right --pin-dir?", name, pinDir))
	case errors.Is(err, os.ErrPermission):
		err = fmt.Errorf("open %s: %w: run as root", name, os.ErrPermission)
	default:
		err = fmt.Errorf("open %s: %w", name, err)
	}
	maps.Close()
	return nil, err
}

// notPinned is an [os.ErrNotExist] with its own message.
type notPinned string

func (e notPinned) Error() string { return string(e) }
func (notPinned) Unwrap() error   { return os.ErrNotExist }

func openPinned(pinDir, name string) (maps PinnedMaps, err error) {
	_, ours, err := loadSpec()
	if err != nil {
		return nil, err
	}
	folders, err := readFolders(pinDir)
	if err != nil {
		return nil, err
	}
	seen := map[ebpf.MapID]bool{}
	for _, f := range folders {
		p, err := f.open(name, ours)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return maps, err
		}
		if id := mapID(p.Map); id == 0 || !seen[id] {
			seen[id], maps = true, append(maps, p)
		} else {
			p.Close()
		}
	}
	return maps, nil
}

// mapID returns a map's id, or zero if the kernel does not tell.
func mapID(m *ebpf.Map) (id ebpf.MapID) {
	if info, err := m.Info(); err == nil {
		id, _ = info.ID()
	}
	return id
}

// Close closes all of them.
func (maps PinnedMaps) Close() {
	for _, p := range maps {
		p.Close()
	}
}

// ReadOnly reads the only element of an array, as this layout has it.
func ReadOnly[V Mode | Config](p Pinned) (value V, err error) {
	raw := make([]byte, p.ours.Value.Size)
	if err := p.each(func(_, v []byte) error { copy(raw, v); return nil }); err != nil {
		return value, fmt.Errorf("read %s: %w", p.path, err)
	}
	_, err = binary.Decode(raw, binary.NativeEndian, &value)
	return value, err
}

// WriteMode writes a mode_map, and leaves alone the fields that this layout lacks.
func (p Pinned) WriteMode(mode Mode) error {
	_, fields, err := convertEntries(p.ours, p.theirs)
	ours, encodeErr := binary.Append(nil, binary.NativeEndian, mode)
	theirs, lookupErr := p.LookupBytes(uint32(0))
	if err = errors.Join(err, encodeErr, lookupErr); err == nil {
		fields.apply(ours, theirs)
		err = p.Put(uint32(0), theirs)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", p.path, err)
	}
	return nil
}

// each visits the entries as this layout has them. It reuses the slices.
func (p Pinned) each(visit func(key, value []byte) error) error {
	keyFields, valueFields, err := convertEntries(p.theirs, p.ours)
	if err != nil {
		return err
	}
	key, value := make([]byte, p.ours.Key.Size), make([]byte, p.ours.Value.Size)
	// Unlike a walk by key, batches do not start over when the programs delete an entry.
	for batch, err := range bpfmap.Batches(p.Map) {
		if err != nil {
			return err
		}
		for i := range batch.Len {
			keyFields.apply(batch.Key(i), key)
			valueFields.apply(batch.Value(i), value)
			if err := visit(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}
