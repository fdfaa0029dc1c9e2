//go:build linux

package sweep

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// settled is how long an entry of ct_map must have idled to be looked at. The programs may be writing the others of a newer one.
const settled = 5 * time.Second

// Translations counts the entries of ct_map, unless they were counted within maxAge.
func (s *Sweeper) Translations(maxAge time.Duration) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.translationsCounted) >= maxAge {
		n := 0
		if err := bpfmap.Each(s.dp.CtMap, func(*bpf.CtKey, *bpf.NatEntry) { n++ }); err != nil {
			return 0, err
		}
		s.translations, s.translationsCounted = n, time.Now()
	}
	return s.translations, nil
}

// dropOrphanedTranslations deletes the flows of ct_map that policy_ct_map no longer has, and the entries for replies that
// have lost that of their request. Either would keep its tuple from the next flow.
func dropOrphanedTranslations(dp *bpf.Datapath, now time.Duration) error {
	var failed error
	err := bpfmap.Each(dp.CtMap, func(key *bpf.CtKey, entry *bpf.NatEntry) {
		var err error
		switch {
		case now-time.Duration(entry.LastSeenNs) < settled:
		case entry.Action != bpf.NatReverse:
			if errors.Is(dp.PolicyCtMap.Lookup(key, new(bpf.CtEntry)), ebpf.ErrKeyNotExist) {
				err = dp.ForgetTranslation(*key)
			}
		case !hasRequest(dp, *key):
			err = deleteKeys(dp.CtMap, []bpf.CtKey{*key})
		}
		if err != nil {
			failed = err
		}
	})
	if err := errors.Join(err, failed); err != nil {
		return fmt.Errorf("sweep ct_map: %w", err)
	}
	return nil
}

// hasRequest reports whether the entry that a key has at this moment is one of a whole pair. In doubt it says yes.
func hasRequest(dp *bpf.Datapath, key bpf.CtKey) bool {
	var reply, request bpf.NatEntry
	if dp.CtMap.Lookup(&key, &reply) != nil {
		return true
	}
	partner := reply.Partner(key)
	if err := dp.CtMap.Lookup(&partner, &request); err != nil {
		return !errors.Is(err, ebpf.ErrKeyNotExist)
	}
	return request.Partner(partner) == key
}
