package bpfmap

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

func TestBothWaysOfReadingGiveEveryEntryOnce(t *testing.T) {
	kerneltest.Require(t)
	const entries = 500
	ways := map[string]func(*Batch, *ebpf.Map, func() bool) error{"batches": (*Batch).readBatches, "singly": (*Batch).readSingly}
	for _, kind := range []ebpf.MapType{ebpf.Hash, ebpf.Array, ebpf.PerCPUHash, ebpf.PerCPUArray} {
		for way, read := range ways {
			t.Run(kind.String()+"/"+way, func(t *testing.T) {
				// The kernel pads each CPU's 4 bytes to 8.
				m, err := ebpf.NewMap(&ebpf.MapSpec{Type: kind, KeySize: 4, ValueSize: 4, MaxEntries: entries})
				if err != nil {
					t.Fatal(err)
				}
				defer m.Close()
				b, err := newBatch(m)
				if err != nil {
					t.Fatal(err)
				}
				for key := range uint32(entries) {
					var value any = key
					if PerCPU(kind) {
						value = slices.Repeat([]uint32{key}, b.cpus)
					}
					if err := m.Put(key, value); err != nil {
						t.Fatal(err)
					}
				}

				b.resize(1) // Smaller than some hash buckets.
				var seen [entries]int
				err = read(b, m, func() bool {
					for i := range b.Len {
						seen[binary.NativeEndian.Uint32(b.Key(i))]++
						if !bytes.Equal(b.Value(i), bytes.Repeat(b.Key(i), b.cpus)) {
							t.Fatalf("key %x has value %x", b.Key(i), b.Value(i))
						}
					}
					return true
				})
				if err != nil || slices.Min(seen[:]) != 1 || slices.Max(seen[:]) != 1 {
					t.Errorf("entries were seen %d to %d times: %v", slices.Min(seen[:]), slices.Max(seen[:]), err)
				}
			})
		}
	}
}
