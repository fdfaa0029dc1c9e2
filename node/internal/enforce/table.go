//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// maxRefillPause bounds one pause of create.
const maxRefillPause = 200 * time.Millisecond

// table is a kernel map that only the agent writes, with a copy of its entries,
// so that writing what is already there costs nothing and counts as no change.
type table[K, V comparable] struct {
	name    string
	m       *ebpf.Map
	entries map[K]V
	// waiting holds what was offered while the map had capacity entries.
	waiting  map[K]V
	capacity int
}

func newTable[K, V comparable](cfg Config, name string) table[K, V] {
	return table[K, V]{name: name, m: cfg.Datapath.Maps[name], entries: map[K]V{}, waiting: map[K]V{}, capacity: cfg.capacity(name)}
}

// adopt reads what an earlier agent left in a map.
func (t *table[K, V]) adopt(cfg Config, name string) error {
	*t = newTable[K, V](cfg, name)
	if err := bpfmap.Each(t.m, func(key *K, value *V) { t.entries[*key] = *value }); err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}

// put writes an entry, and reports whether it changed the map.
func (t *table[K, V]) put(key K, value V) (bool, error) {
	if old, ok := t.entries[key]; ok && old == value {
		return false, nil
	}
	if err := t.m.Put(&key, &value); err != nil {
		return false, fmt.Errorf("write %s: %w", t.name, err)
	}
	t.entries[key] = value
	return true, nil
}

// fits reports whether the map has a key, or room for it.
func (t *table[K, V]) fits(key K) bool {
	_, ok := t.entries[key]
	return ok || len(t.entries) < t.capacity
}

// offer writes an entry, or keeps it for fill if the map is full.
func (t *table[K, V]) offer(key K, value V) error {
	if !t.fits(key) {
		t.waiting[key] = value
		return nil
	}
	_, err := t.put(key, value)
	if err == nil {
		delete(t.waiting, key)
	}
	return err
}

// promote writes the waiting entries that are not lesser, into free room or in the place
// of lesser ones, which then wait. It reports whether that changed the map.
func (t *table[K, V]) promote(lesser func(V) bool) (changed bool, err error) {
	var greater []K
	for key, value := range t.waiting {
		if !lesser(value) {
			greater = append(greater, key)
		}
	}
	for key, value := range t.entries {
		if len(greater) == 0 || len(t.entries)+len(greater) <= t.capacity {
			break
		}
		if lesser(value) {
			if err := t.remove(key); err != nil {
				return changed, err
			}
			t.waiting[key], changed = value, true
		}
	}
	for _, key := range greater {
		changed, err = changed || t.fits(key), errors.Join(err, t.offer(key, t.waiting[key]))
	}
	return changed, err
}

// fill writes the waiting entries for which there is room by now.
func (t *table[K, V]) fill() error {
	for key, value := range t.waiting {
		if !t.fits(key) {
			break
		}
		if err := t.offer(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (t *table[K, V]) waits(key K) bool {
	_, ok := t.waiting[key]
	return ok
}

// wanted returns an entry, written or waiting.
func (t *table[K, V]) wanted(key K) (V, bool) {
	value, ok := t.waiting[key]
	if !ok {
		value, ok = t.entries[key]
	}
	return value, ok
}

// keys yields those of the written and the waiting entries.
func (t *table[K, V]) keys() iter.Seq[K] {
	return slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(t.entries)), maps.Keys(t.waiting)))
}

// remove deletes an entry that may be absent.
func (t *table[K, V]) remove(key K) error {
	delete(t.waiting, key)
	if _, ok := t.entries[key]; !ok {
		return nil
	}
	if err := remove(t.m, key); err != nil {
		return fmt.Errorf("write %s: %w", t.name, err)
	}
	delete(t.entries, key)
	return nil
}

// replace makes the map hold exactly the wanted entries.
func (t *table[K, V]) replace(wanted map[K]V) error {
	var errs []error
	for key := range t.keys() {
		if _, ok := wanted[key]; !ok {
			errs = append(errs, t.remove(key))
		}
	}
	for key, value := range wanted {
		errs = append(errs, t.offer(key, value))
	}
	return errors.Join(errs...)
}

// writePrefixes makes a trie hold the wanted prefixes, and reports whether that changed it. A prefix with
// the value 0 is an exception to those with 1. It comes before them and goes after them, so it is never missed.
func writePrefixes[K comparable](t *table[K, uint8], wanted map[K]uint8) (changed bool, err error) {
	clear(t.waiting)
	for _, turn := range []uint8{0, 1} {
		for key, value := range wanted {
			if old, ok := t.entries[key]; value == turn && (!ok || old != value) {
				changed, err = changed || t.fits(key), errors.Join(err, t.offer(key, value))
			}
		}
	}
	for _, turn := range []uint8{1, 0} {
		for key, value := range t.entries {
			if _, ok := wanted[key]; !ok && value == turn {
				changed, err = true, errors.Join(err, t.remove(key))
			}
		}
	}
	return changed, err
}

// remove deletes a key that may be absent.
func remove[K comparable](m *ebpf.Map, key K) error {
	if err := m.Delete(&key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}

// create adds a key that may be present, and then keeps its counts.
//
// The kernel takes per-CPU values from a pool that a worker refills, so a burst
// of them meets ENOMEM with memory to spare.
func create[K comparable, V any](m *ebpf.Map, key K, value V) error {
	err := m.Update(&key, value, ebpf.UpdateNoExist)
	for pause := time.Millisecond; errors.Is(err, unix.ENOMEM) && pause < maxRefillPause; pause *= 2 {
		time.Sleep(pause)
		err = m.Update(&key, value, ebpf.UpdateNoExist)
	}
	if errors.Is(err, ebpf.ErrKeyExist) {
		return nil
	}
	return err
}

// prune deletes the entries of a map whose keys are not wanted.
func prune[K comparable](m *ebpf.Map, wanted func(K) bool) error {
	var (
		key      K
		unwanted []K
	)
	err := m.NextKey(nil, &key)
	for err == nil {
		if !wanted(key) {
			unwanted = append(unwanted, key)
		}
		previous := key
		err = m.NextKey(&previous, &key)
	}
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	for _, key := range unwanted {
		if err := remove(m, key); err != nil {
			return err
		}
	}
	return nil
}
