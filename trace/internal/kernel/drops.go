//go:build linux

package kernel

import (
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/juneau-top/juneau-top/bpf"
)

// DropRing reads the drop watcher's records. Only Close may run beside Read.
type DropRing struct {
	reader *ringbuf.Reader
	// record's sample is drop's memory.
	record ringbuf.Record
	drop   bpf.KernelDrop
}

// OpenDropRing opens a watcher's ring buffer.
func OpenDropRing(m *ebpf.Map) (*DropRing, error) {
	reader, err := ringbuf.NewReader(m)
	if err != nil {
		return nil, fmt.Errorf("open _drop_ring: %w", err)
	}
	r := &DropRing{reader: reader}
	r.record.RawSample = unsafe.Slice((*byte)(unsafe.Pointer(&r.drop)), unsafe.Sizeof(r.drop)) //nolint:gosec // bpf2go gives KernelDrop the C layout.
	return r, nil
}

// Read waits for a drop, which is valid until the next call. It fails with ErrClosed after Close.
func (r *DropRing) Read() (*bpf.KernelDrop, error) {
	if err := r.reader.ReadInto(&r.record); err != nil {
		return nil, fmt.Errorf("read _drop_ring: %w", err)
	}
	return &r.drop, nil
}

// Drained reports whether the latest Read took the last drop.
func (r *DropRing) Drained() bool { return r.record.Remaining == 0 }

// Close interrupts Read.
func (r *DropRing) Close() error { return r.reader.Close() }
