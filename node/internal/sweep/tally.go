//go:build linux

package sweep

import (
	"errors"
	"fmt"

	"github.com/juneau-top/juneau-top/bpf"
)

// Tally has the programs count what is new in every pair, and returns the size of the table.
func (s *Sweeper) Tally() (entries uint32, err error) {
	batch := make([]bpf.CtKey, 0, bpf.MaxReapKeys)
	count, scanErr := s.scan(func(key *bpf.CtKey, entry *bpf.CtEntry) {
		if err != nil || !bpf.MayBeUncounted(entry) {
			return
		}
		if batch = append(batch, *key); len(batch) == cap(batch) {
			batch, err = batch[:0], tally(s.dp, batch)
		}
	})
	return count.Entries, errors.Join(scanErr, err, tally(s.dp, batch))
}

func tally(dp *bpf.Datapath, keys []bpf.CtKey) error {
	if _, err := runOnKeys(dp.CtTally, keys); err != nil {
		return fmt.Errorf("run ct_tally: %w", err)
	}
	return nil
}
