//go:build linux

// Package fulltable fills a conntrack table for benchmarks, and times the plainest
// way to read it.
package fulltable

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// The flows go to Ports ports, from FirstPort on, and as many to each.
const FirstPort, Ports = 8000, 1024

// Pod is one end of the flows.
type Pod struct {
	Vpc, Endpoint uint32
	Address       netip.Addr
}

// Fill fills m, the table of the Pods' family, with TCP flows from each Pod to all the others.
// Live flows are established, and the others were closed long enough ago to have expired.
func Fill(b *testing.B, m *ebpf.Map, pods []Pod, live bool) {
	b.Helper()
	const established, closed, request, reply = 2, 4, 1, 2
	now := bpfmap.Now()
	keys, entries := make([]bpf.Flow, 0, m.MaxEntries()), make([]bpf.CtEntry, 0, m.MaxEntries())
	for i := range cap(keys) / 2 {
		from, to := pods[i%len(pods)], pods[(i+1+i/len(pods)%(len(pods)-1))%len(pods)]
		key := bpf.Flow{
			Scope: from.Vpc, Endpoint: from.Endpoint, Hook: bpf.HookPodEgress, Proto: unix.IPPROTO_TCP,
			Saddr: bpf.AddressOf(from.Address), Daddr: bpf.AddressOf(to.Address),
			Sport: bpf.SwapPort(uint16(32768 + i%28229)), Dport: bpf.SwapPort(uint16(FirstPort + i%Ports)),
		}
		seen := uint64(int64(now) - int64(15*time.Second) - int64(i)*10_007)
		entry := bpf.CtEntry{
			State: closed, Direction: request, Epoch: 1, FlagsSeen: 0x1a,
			Packets: uint64(3 + i%997), Bytes: uint64(180 + 13*i), CreatedNs: seen - uint64(i)*20_011, LastSeenNs: seen,
		}
		if live {
			entry.State = established
		}
		twin := entry
		twin.Direction = reply
		keys, entries = append(keys, key, key.Twin()), append(entries, entry, twin)
	}
	var raw []byte
	for _, key := range keys {
		raw = append(raw, key.MapKey()...)
	}
	if _, err := m.BatchUpdate(bpfmap.Records(raw, int(m.KeySize())), entries, nil); err != nil {
		b.Fatal(err)
	}
}

// RawRead returns a sampler of the milliseconds that batch lookups take to copy
// the full table into one small buffer, and do nothing with it.
func RawRead(b *testing.B, m *ebpf.Map) func() float64 {
	const batch = 4096
	keys, entries := bpfmap.Records(make([]byte, batch*m.KeySize()), int(m.KeySize())), make([]bpf.CtEntry, batch)
	return func() float64 {
		var cursor ebpf.MapBatchCursor
		start, total := time.Now(), 0
		for {
			n, err := m.BatchLookup(&cursor, keys, entries, nil)
			if total += n; err == nil {
				continue
			}
			if !errors.Is(err, ebpf.ErrKeyNotExist) || total != int(m.MaxEntries()) {
				b.Fatalf("read %d of %d entries: %v", total, m.MaxEntries(), err)
			}
			return Since(start)
		}
	}
}

// Since returns the milliseconds since start.
func Since(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }
