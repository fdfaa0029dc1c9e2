//go:build linux

package sweep

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
)

// LiveFragments counts the entries of ipv4_frag_map that have not expired. The map
// needs no sweep: the others stay until their room is wanted, so they use none.
func LiveFragments(dp *bpf.Datapath) (int, error) {
	now, err := monotonic()
	if err != nil {
		return 0, err
	}
	const batch = 256
	keys, entries := make([]bpf.FragKey, batch), make([]bpf.FragEntry, batch)
	var cursor ebpf.MapBatchCursor
	for live := 0; ; {
		n, err := dp.Ipv4FragMap.BatchLookup(&cursor, keys, entries, nil)
		for _, entry := range entries[:n] {
			if now-time.Duration(entry.LastSeenNs) <= bpf.FragmentLifetime {
				live++
			}
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return live, nil
		}
		if err != nil {
			return 0, fmt.Errorf("read ipv4_frag_map: %w", err)
		}
	}
}
