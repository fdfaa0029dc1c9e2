// Package bpfmap reads all entries of a BPF map in few system calls, and the
// clock that their times are on.
package bpfmap

import (
	"errors"
	"iter"
	"reflect"
	"syscall"
	"unsafe"

	"github.com/cilium/ebpf"
)

// batchBytes keeps a batch within the CPU's cache.
const batchBytes = 256 << 10

// Batch is some entries of a map.
type Batch struct {
	Len int

	keys, values       []byte
	keySize, valueSize int
	// cpus is how many values a key has.
	cpus int
}

// Key returns the key of entry i.
func (b *Batch) Key(i int) []byte { return b.keys[i*b.keySize:][:b.keySize] }

// Value returns the value of entry i: in a per-CPU map, each CPU's in turn.
func (b *Batch) Value(i int) []byte {
	size := b.valueSize * b.cpus
	return b.values[i*size:][:size]
}

// Clone returns a copy that the scan will not overwrite.
func (b *Batch) Clone() *Batch {
	c := *b
	c.keys = append([]byte(nil), b.keys[:b.Len*b.keySize]...)
	c.values = append([]byte(nil), b.values[:b.Len*b.valueSize*b.cpus]...)
	return &c
}

func (b *Batch) capacity() int { return len(b.keys) / b.keySize }

func (b *Batch) resize(entries int) {
	b.keys = make([]byte, entries*b.keySize)
	b.values = make([]byte, entries*b.valueSize*b.cpus)
}

// PerCPU reports whether maps of a type hold a value for each CPU.
func PerCPU(t ebpf.MapType) bool {
	return t == ebpf.PerCPUHash || t == ebpf.PerCPUArray || t == ebpf.LRUCPUHash
}

// Batches yields the entries of m. A batch is valid until the next, and an error
// is the last thing yielded. Entries that come or go meanwhile may be left out.
// A map without keys, such as a ring buffer, has no entries.
func Batches(m *ebpf.Map) iter.Seq2[*Batch, error] {
	return func(yield func(*Batch, error) bool) {
		if m.KeySize() == 0 {
			return
		}
		b, err := newBatch(m)
		if err == nil {
			each := func() bool { return yield(b, nil) }
			// A kernel that lacks batches for this type of map fails the first call.
			if err = b.readBatches(m, each); errors.Is(err, ebpf.ErrNotSupported) {
				err = b.readSingly(m, each)
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// Each visits the entries of a map that is not per-CPU. K and V must have the
// kernel's layout, and the pointers are valid only during the call.
func Each[K, V any](m *ebpf.Map, visit func(*K, *V)) error {
	for b, err := range Batches(m) {
		if err != nil {
			return err
		}
		for i := range b.Len {
			visit((*K)(unsafe.Pointer(&b.Key(i)[0])), (*V)(unsafe.Pointer(&b.Value(i)[0]))) //nolint:gosec // Entries lie end to end, so each is aligned.
		}
	}
	return nil
}

// Count returns how many keys a map has. It reads no values, which are large in a
// per-CPU map. A deletion meanwhile restarts the walk, so the count may be too high.
func Count(m *ebpf.Map) (n int, err error) {
	key, err := m.NextKeyBytes(nil)
	for ; key != nil && n < int(m.MaxEntries()); n++ {
		key, err = m.NextKeyBytes(key)
	}
	return n, err
}

func newBatch(m *ebpf.Map) (*Batch, error) {
	b := &Batch{keySize: int(m.KeySize()), valueSize: int(m.ValueSize()), cpus: 1}
	if PerCPU(m.Type()) {
		var err error
		if b.cpus, err = ebpf.PossibleCPU(); err != nil {
			return nil, err
		}
	}
	b.resize(max(1, min(int(m.MaxEntries()), batchBytes/(b.keySize+b.valueSize*b.cpus))))
	return b, nil
}

func (b *Batch) readBatches(m *ebpf.Map, each func() bool) error {
	var cursor ebpf.MapBatchCursor
	for {
		var err error
		b.Len, err = m.BatchLookup(&cursor, Records(b.keys, b.keySize), Records(b.values, b.valueSize), nil)
		last := errors.Is(err, ebpf.ErrKeyNotExist)
		switch {
		case errors.Is(err, syscall.ENOSPC):
			// A hash bucket is read whole or not at all.
			b.resize(2 * b.capacity())
		case err != nil && !last:
			return err
		case b.Len > 0 && !each(), last:
			return nil
		}
	}
}

func (b *Batch) readSingly(m *ebpf.Map, each func() bool) error {
	entries := m.Iterate()
	for b.Len = 0; entries.Next(b.Key(b.Len), Records(b.Value(b.Len), b.valueSize)); {
		if b.Len++; b.Len == b.capacity() {
			if !each() {
				return nil
			}
			b.Len = 0
		}
	}
	if b.Len > 0 && !each() {
		return nil
	}
	return entries.Err()
}

// Records returns buf as a [][size]byte. The library counts entries by the length
// of a slice, and has the kernel write straight into one of this type.
func Records(buf []byte, size int) any {
	record := reflect.ArrayOf(size, reflect.TypeFor[byte]())
	return reflect.SliceAt(record, unsafe.Pointer(unsafe.SliceData(buf)), len(buf)/size).Interface() //nolint:gosec // The same bytes.
}
