//go:build linux

// Package sweep deletes the conntrack entries that have expired or lost their Pod,
// and corrects the programs' counts of them. Under load the programs make room themselves.
// It also finds the connections whose SYN was neither answered nor repeated.
package sweep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

const (
	interval = 30 * time.Second
	// ethernetHeader precedes the keys that ct_reap takes.
	ethernetHeader = 14
)

// Endpoints is what a sweep needs to know about the node's Pods.
type Endpoints interface {
	// Gone returns a test for the endpoint ids that no Pod will use again.
	Gone() func(id uint32) bool
}

// Census counts the entries of the table.
type Census struct {
	Entries             uint32
	ByEpoch, ByEndpoint map[uint32]uint32
}

// Sweeper sweeps one node's table. It is safe for concurrent use.
type Sweeper struct {
	dp        *bpf.Datapath
	endpoints Endpoints
	hastened  chan struct{}

	mu      sync.Mutex
	census  Census
	counted time.Time
}

// New returns a sweeper that has not swept yet.
func New(dp *bpf.Datapath, endpoints Endpoints) *Sweeper {
	return &Sweeper{dp: dp, endpoints: endpoints, hastened: make(chan struct{}, 1)}
}

// Run sweeps at once and then every 30 s, and reports unanswered flows in between, until ctx ends.
func (s *Sweeper) Run(ctx context.Context, log *slog.Logger) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	seconds := time.NewTicker(time.Second)
	defer seconds.Stop()
	var waits waitWatch
	for _, err := s.Sweep(); ; {
		if err != nil {
			log.Error("sweep conntrack", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_, err = s.Sweep()
		case <-s.hastened:
			_, err = s.Sweep()
		case <-seconds.C:
			err = waits.check(s)
		}
	}
}

// Hasten has Run sweep now.
func (s *Sweeper) Hasten() {
	select {
	case s.hastened <- struct{}{}:
	default:
	}
}

// Sweep deletes the expired pairs and those of Pods that are gone, and counts the rest.
// It first reports the unanswered flows, which may date from before the agent started.
func (s *Sweeper) Sweep() (Census, error) {
	gone := s.endpoints.Gone()
	now := bpfmap.Now()
	before, err := s.readUse()
	if err != nil {
		return Census{}, err
	}
	var egress, ingress, orphans, overdue []bpf.CtKey
	census, err := s.scan(func(key *bpf.CtKey, entry *bpf.CtEntry) {
		if bpf.Overdue(entry, now) {
			overdue = append(overdue, *key)
		}
		switch {
		case gone(key.Endpoint):
			orphans = append(orphans, *key)
		case now-time.Duration(entry.LastSeenNs) <= s.dp.Lifetimes.Of(key.Proto, entry):
		case key.Hook == bpf.HookPodEgress:
			egress = append(egress, *key)
		default:
			ingress = append(ingress, *key)
		}
	})
	if err != nil {
		return Census{}, err
	}
	if err := reportOverdue(s.dp, overdue); err != nil {
		return Census{}, err
	}
	if err := s.correctUse(before, census, gone); err != nil {
		return Census{}, err
	}
	if err := deleteEntries(s.dp, orphans); err != nil {
		return Census{}, err
	}
	// One key takes its whole pair along. The ingress keys are needed only if idle
	// entries are left over, since some of those may have no twin.
	reaped, err := Reap(s.dp, egress)
	if err == nil && int(reaped) != len(egress)+len(ingress) {
		var more uint32
		more, err = Reap(s.dp, ingress)
		reaped += more
	}
	census.Entries -= min(census.Entries, reaped+uint32(len(orphans)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counted = time.Time{} // that count includes what has just been deleted
	return census, err
}

// Reap deletes the pairs of those keys that are expired at this very moment, and
// returns how many entries went. The kernel decides, so a tuple that was reused
// after it was picked, or whose twin is fresh, stays.
func Reap(dp *bpf.Datapath, keys []bpf.CtKey) (uint32, error) {
	deleted, err := runOnKeys(dp.CtReap, keys)
	if err != nil {
		return deleted, fmt.Errorf("run ct_reap: %w", err)
	}
	return deleted, nil
}

// runOnKeys hands keys to a program in batches, and sums what it returns.
func runOnKeys(program *ebpf.Program, keys []bpf.CtKey) (uint32, error) {
	var sum uint32
	frame := make([]byte, ethernetHeader)
	for batch := range slices.Chunk(keys, bpf.MaxReapKeys) {
		// encoding/binary would take as long over the keys as the kernel does.
		raw := unsafe.Slice((*byte)(unsafe.Pointer(&batch[0])), len(batch)*int(unsafe.Sizeof(batch[0]))) //nolint:gosec // A CtKey has the kernel's layout.
		frame = append(frame[:ethernetHeader], raw...)
		n, err := program.Run(&ebpf.RunOptions{Data: frame})
		if err != nil {
			return sum, err
		}
		sum += n
	}
	return sum, nil
}

// Census counts the table, unless it was counted within maxAge.
func (s *Sweeper) Census(maxAge time.Duration) (Census, error) {
	s.mu.Lock()
	census, fresh := s.census, time.Since(s.counted) < maxAge
	s.mu.Unlock()
	if fresh {
		return census, nil
	}
	return s.scan(func(*bpf.CtKey, *bpf.CtEntry) {})
}

// scan visits and counts every entry.
func (s *Sweeper) scan(visit func(*bpf.CtKey, *bpf.CtEntry)) (Census, error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	census := Census{ByEpoch: map[uint32]uint32{}, ByEndpoint: map[uint32]uint32{}}
	err := bpfmap.Each(s.dp.PolicyCtMap, func(key *bpf.CtKey, entry *bpf.CtEntry) {
		census.Entries++
		census.ByEpoch[entry.Epoch]++
		census.ByEndpoint[key.Endpoint]++
		visit(key, entry)
	})
	if err != nil {
		return Census{}, fmt.Errorf("read policy_ct_map: %w", err)
	}
	s.census, s.counted = census, time.Now()
	return census, nil
}

// LiveFragments counts the entries of ipv4_frag_map that have not expired. The map
// needs no sweep: the others stay until their room is wanted, so they use none.
func LiveFragments(dp *bpf.Datapath) (int, error) {
	now, live := bpfmap.Now(), 0
	err := bpfmap.Each(dp.Ipv4FragMap, func(_ *bpf.FragKey, entry *bpf.FragEntry) {
		if now-time.Duration(entry.LastSeenNs) <= bpf.FragmentLifetime {
			live++
		}
	})
	if err != nil {
		return 0, fmt.Errorf("read ipv4_frag_map: %w", err)
	}
	return live, nil
}

// wholeTable is the key of the sum in policy_ct_use_map.
const wholeTable = 0

// readUse returns the programs' own count of the entries, by endpoint.
func (s *Sweeper) readUse() (map[uint32]int64, error) {
	use := map[uint32]int64{}
	if err := bpfmap.Each(s.dp.PolicyCtUseMap, func(id *uint32, entries *int64) { use[*id] = *entries }); err != nil {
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
