//go:build linux

// Package sweep deletes the conntrack entries that have expired or lost their Pod, with their translations,
// and corrects the programs' counts of them. Under load the programs make room themselves.
// It also finds the connections whose SYN was neither answered nor repeated.
package sweep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

const interval = 30 * time.Second

// Endpoints is what a sweep needs to know about the node's Pods.
type Endpoints interface {
	// Gone returns a test for the endpoint ids that no Pod will use again.
	Gone() func(id uint32) bool
}

// Census counts the entries of both conntrack tables together.
type Census struct {
	Entries uint32
	// IPv6 is how many of them are in policy_ct6_map.
	IPv6                uint32
	ByEpoch, ByEndpoint map[uint32]uint32
}

// Sweeper sweeps one node's tables. It is safe for concurrent use.
type Sweeper struct {
	dp        *bpf.Datapath
	endpoints Endpoints
	hastened  chan struct{}

	mu      sync.Mutex
	census  Census
	counted time.Time
	// translations is the number of entries in ct_map at translationsCounted.
	translations        int
	translationsCounted time.Time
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
	var egress, ingress, orphans, overdue keys
	census, err := s.scan(func(k key, entry *bpf.CtEntry) {
		if bpf.Overdue(entry, now) {
			overdue.add(k)
		}
		switch {
		case gone(k.endpoint):
			orphans.add(k)
		case now-time.Duration(entry.LastSeenNs) <= s.dp.Lifetimes.Of(k.proto, entry):
		case k.hook == bpf.HookPodEgress:
			egress.add(k)
		default:
			ingress.add(k)
		}
	})
	if err != nil {
		return Census{}, err
	}
	if err := overdue.reportOverdue(s.dp); err != nil {
		return Census{}, err
	}
	if err := s.correctUse(before, census, gone); err != nil {
		return Census{}, err
	}
	if err := orphans.delete(s.dp); err != nil {
		return Census{}, err
	}
	// One key takes its whole pair along. The ingress keys are needed only if idle
	// entries are left over, since some of those may have no twin.
	reaped, err := egress.reap(s.dp)
	if err == nil && int(reaped) != egress.len()+ingress.len() {
		var more uint32
		more, err = ingress.reap(s.dp)
		reaped += more
	}
	err = errors.Join(err, dropOrphanedTranslations(s.dp, now))
	census.Entries -= min(census.Entries, reaped+uint32(orphans.len()))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counted, s.translationsCounted = time.Time{}, time.Time{} // those counts include what has just been deleted
	return census, err
}

// Census counts the entries, unless they were counted within maxAge.
func (s *Sweeper) Census(maxAge time.Duration) (Census, error) {
	s.mu.Lock()
	census, fresh := s.census, time.Since(s.counted) < maxAge
	s.mu.Unlock()
	if fresh {
		return census, nil
	}
	return s.scan(func(key, *bpf.CtEntry) {})
}

// scan visits and counts every entry.
func (s *Sweeper) scan(visit func(key, *bpf.CtEntry)) (Census, error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	census := Census{ByEpoch: map[uint32]uint32{}, ByEndpoint: map[uint32]uint32{}}
	err := eachEntry(s.dp, func(k key, entry *bpf.CtEntry) {
		census.Entries++
		if k.ipv6 != nil {
			census.IPv6++
		}
		census.ByEpoch[entry.Epoch]++
		census.ByEndpoint[k.endpoint]++
		visit(k, entry)
	})
	if err != nil {
		return Census{}, err
	}
	s.census, s.counted = census, time.Now()
	return census, nil
}

// LiveFragments counts the entries of ipv4_frag_map or ipv6_frag_map that have not expired.
// Those maps need no sweep: the others stay until their room is wanted, so they use none.
func LiveFragments(fragments *ebpf.Map) (int, error) {
	now, live := bpfmap.Now(), 0
	// The key is not read, so one byte stands for that of either family.
	err := bpfmap.Each(fragments, func(_ *byte, entry *bpf.FragEntry) {
		if now-time.Duration(entry.LastSeenNs) <= bpf.FragmentLifetime {
			live++
		}
	})
	return live, err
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
