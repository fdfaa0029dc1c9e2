//go:build linux

package sweep

import (
	"errors"

	"github.com/juneau-top/juneau-top/bpf"
)

// Tally has the programs count what is new in every pair, and returns how many entries there are.
func (s *Sweeper) Tally() (entries uint32, err error) {
	var batch keys
	count, scanErr := s.scan(func(k key, entry *bpf.CtEntry) {
		if err != nil || !bpf.MayBeUncounted(entry) {
			return
		}
		if batch.add(k); batch.len() == bpf.MaxReapKeys {
			err = batch.tally(s.dp)
			batch.clear()
		}
	})
	return count.Entries, errors.Join(scanErr, err, batch.tally(s.dp))
}
