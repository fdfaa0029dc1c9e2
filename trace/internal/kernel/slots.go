//go:build linux

package kernel

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
)

// ErrNoSlot says that as many traces run as the programs can match.
var ErrNoSlot = errors.New("no free slot")

// cooldown is how long a slot rests between traces. A program reads the clock
// after it has matched a filter, so one that ran across a quick handover could
// date the old trace's packet into the new one. Programs take microseconds.
const cooldown = 20 * time.Millisecond

// Slots shares out trace_filter_map. It is safe for concurrent use.
type Slots struct {
	mask, filters *ebpf.Map

	mu    sync.Mutex
	armed uint32
	// free has the slot that has rested longest first.
	free   []freeSlot
	closed bool
}

type freeSlot struct {
	slot  int
	ready time.Time
}

// NewSlots disarms whatever a crashed agent left in the maps.
func NewSlots(mask, filters *ebpf.Map) (*Slots, error) {
	s := &Slots{mask: mask, filters: filters}
	if err := s.write(0); err != nil {
		return nil, err
	}
	ready := time.Now().Add(cooldown)
	for slot := range bpf.MaxTraces {
		s.free = append(s.free, freeSlot{slot, ready})
	}
	return s, nil
}

// Take returns a slot that is not armed, which the caller must release. With
// none free it fails at once.
func (s *Slots) Take() (int, error) {
	s.mu.Lock()
	if len(s.free) == 0 {
		s.mu.Unlock()
		return 0, ErrNoSlot
	}
	next := s.free[0]
	s.free = s.free[1:]
	s.mu.Unlock()

	time.Sleep(time.Until(next.ready))
	return next.slot, nil
}

// Arm makes the programs report the packets that match the filter.
func (s *Slots) Arm(slot int, filter *bpf.TraceFilter) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if err := s.filters.Put(uint32(slot), filter); err != nil { //nolint:gosec // Below MaxTraces.
		return fmt.Errorf("write trace_filter_map: %w", err)
	}
	return s.write(s.armed | 1<<slot)
}

// Release disarms a slot and frees it.
func (s *Slots) Release(slot int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	err := s.write(s.armed &^ (1 << slot))
	s.free = append(s.free, freeSlot{slot, time.Now().Add(cooldown)})
	return err
}

// Close disarms every slot. The maps are not touched afterwards.
func (s *Slots) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.write(0)
}

// write keeps the mask even when the map does not, so the next write repairs it.
func (s *Slots) write(armed uint32) error {
	s.armed = armed
	if err := s.mask.Put(uint32(0), armed); err != nil {
		return fmt.Errorf("write trace_armed_map: %w", err)
	}
	return nil
}
