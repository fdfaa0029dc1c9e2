//go:build linux

package counter

import (
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
)

// Step is a reason at a hook.
type Step struct {
	Hook   bpf.Hook
	Reason uint32
}

// Tally says how often a step was taken, and how many of those times were
// drops and audit verdicts.
type Tally struct{ Steps, Drops, Audits uint64 }

// Totals sums the counters of a node's endpoints, present and past. The sums
// start at zero and only grow. It is safe for concurrent use.
type Totals struct {
	dp *bpf.Datapath

	// mu keeps Read from seeing an endpoint both in the map and in offset, or in neither.
	mu sync.Mutex
	// offset is what the removed endpoints counted, less what the map held at
	// the start, modulo 2⁶⁴.
	offset map[Step]Tally
}

// NewTotals starts counting. What an earlier agent's Pods counted is left out:
// Prometheus would take a sum that fell, but not to zero, for a burst.
func NewTotals(dp *bpf.Datapath) (*Totals, error) {
	t := &Totals{dp: dp, offset: map[Step]Tally{}}
	start, err := t.Read()
	for step, n := range start {
		t.offset[step] = Tally{-n.Steps, -n.Drops, -n.Audits}
	}
	return t, err
}

// Read returns the sums.
func (t *Totals) Read() (map[Step]Tally, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var (
		sums = maps.Clone(t.offset)
		key  bpf.CounterKey
		cpus []bpf.Counters
	)
	entries := t.dp.CounterMap.Iterate()
	for entries.Next(&key, &cpus) {
		if err := addLane(t.dp, key, cpus); err != nil {
			return nil, err
		}
		tally(sums, key.Hook, cpus)
	}
	if err := entries.Err(); err != nil {
		return nil, fmt.Errorf("read counter_map: %w", err)
	}
	return sums, nil
}

// Remove deletes an entry of counter_map, if it is there, and keeps its counts in the sums.
func (t *Totals) Remove(key bpf.CounterKey) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	cpus, err := lookup(t.dp, key)
	if err == nil {
		err = t.dp.CounterMap.Delete(key)
	}
	switch {
	case err == nil:
		tally(t.offset, key.Hook, cpus)
	case !errors.Is(err, ebpf.ErrKeyNotExist):
		return fmt.Errorf("delete from counter_map: %w", err)
	}
	return nil
}

func tally(sums map[Step]Tally, hook bpf.Hook, cpus []bpf.Counters) {
	for slot := range len(bpf.Counters{}.Steps) {
		step := Step{hook, bpf.ReasonAt(slot)}
		n := sums[step]
		for i := range cpus {
			n.Steps += cpus[i].Steps[slot]
			n.Drops += cpus[i].Drops[slot]
			n.Audits += cpus[i].Audits[slot]
		}
		sums[step] = n
	}
}
