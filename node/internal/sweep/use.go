//go:build linux

package sweep

import (
	"errors"
	"fmt"
	"maps"

	"github.com/cilium/ebpf"
)

// wholeTable is the key of the sum in policy_ct_use_map.
const wholeTable = 0

// readUse returns the programs' own count of the entries, by endpoint.
func (s *Sweeper) readUse() (map[uint32]int64, error) {
	var (
		use     = map[uint32]int64{}
		id      uint32
		entries int64
	)
	all := s.dp.PolicyCtUseMap.Iterate()
	for all.Next(&id, &entries) {
		use[id] = entries
	}
	if err := all.Err(); err != nil {
		return nil, fmt.Errorf("read policy_ct_use_map: %w", err)
	}
	return use, nil
}

// correctUse holds the programs' counts to those of a scan, leaving out the Pods
// that are gone. The scan may have missed what was added since before.
func (s *Sweeper) correctUse(before map[uint32]int64, census Census, gone func(uint32) bool) error {
	now, err := s.readUse()
	if err != nil {
		return err
	}
	counted := map[uint32]int64{}
	for id, entries := range census.ByEndpoint {
		if !gone(id) {
			counted[id] = int64(entries)
			counted[wholeTable] += int64(entries)
		}
	}
	ids := maps.Clone(counted)
	maps.Copy(ids, now)

	var errs []error
	for id := range ids {
		switch right := min(max(now[id], counted[id]), counted[id]+max(0, now[id]-before[id])); {
		case right == 0 || id != wholeTable && gone(id):
			if err := s.dp.PolicyCtUseMap.Delete(id); !errors.Is(err, ebpf.ErrKeyNotExist) {
				errs = append(errs, err)
			}
		case right != now[id]:
			errs = append(errs, s.dp.PolicyCtUseMap.Put(id, right))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("write policy_ct_use_map: %w", err)
	}
	return nil
}
