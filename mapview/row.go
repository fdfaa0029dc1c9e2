//go:build linux

package mapview

import (
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// row is one dump's cursor: the raw entry that it is at, and what it has learnt
// on the way. It is a filter.Row.
type row struct {
	key, value []byte
	// index counts the entries before this one.
	index int

	columns []column
	node    string
	epoch   uint32
	// now is on the kernel's monotonic clock.
	now   time.Duration
	flows flows

	// owners is keyed by Vpc and address, in one word to hash faster.
	owners    memo[uint64, *Pod]
	endpoints memo[uint32, string]
	vpcs      memo[uint32, string]
	policies  memo[uint64, string]

	// ends is nil if the names do not implement it. services is keyed as in serviceAt.
	ends      Ends
	workloads memo[uint32, string]
	services  memo[uint64, string]
}

func (v *View) newRow(t *table) *row {
	r := &row{columns: t.columns, node: v.node, flows: flows{table: t.m, lifetimes: v.lifetimes}}
	r.endpoints.ask, r.vpcs.ask, r.policies.ask = v.names.Endpoint, v.names.Vpc, v.names.Policy
	r.owners.ask = func(key uint64) *Pod { return new(v.names.Owner(uint32(key>>32), bpf.ToAddr(uint32(key)))) }
	r.ends, _ = v.names.(Ends)
	r.workloads.ask, r.services.ask = r.askWorkload, r.askService
	return r
}

func (r *row) Value(column int) filter.Value {
	if column == len(r.columns) {
		return filter.Value{Text: r.node}
	}
	switch c := &r.columns[column]; {
	case c.number != nil:
		return filter.Value{Number: c.number(r)}
	case c.text != nil:
		return filter.Value{Text: c.text(r)}
	default:
		return c.cell(r)
	}
}

// Number is the quick way to a cell that is neither a text nor an address.
func (r *row) Number(column int) uint64 { return r.columns[column].number(r) }

func (r *row) CurrentEpoch() uint32 { return r.epoch }

func (r *row) since(monotonicNs uint64) time.Duration { return r.now - time.Duration(monotonicNs) }

// owner takes the address as the maps hold it.
func (r *row) owner(vpcID, addr uint32) *Pod { return r.owners.get(uint64(vpcID)<<32 | uint64(addr)) }

func (r *row) ownerAt(vpc, addr *field) *Pod {
	return r.owner(uint32(vpc.number(r)), uint32(addr.number(r)))
}

// maxRemembered bounds a memo when a table is full of strangers' addresses.
const maxRemembered = 1 << 16

// memo remembers the agent's answers for the length of a dump.
type memo[K uint32 | uint64, V any] struct {
	ask     func(K) V
	answers map[K]V
	// recent spares most rows the map, which would be a large part of their cost.
	recent [1 << recentBits]struct {
		key    K
		filled bool
		answer V
	}
}

const recentBits = 9

func (m *memo[K, V]) get(key K) V {
	const goldenRatio = 0x9e3779b97f4a7c15
	slot := &m.recent[uint64(key)*goldenRatio>>(64-recentBits)]
	if !slot.filled || slot.key != key {
		slot.key, slot.filled, slot.answer = key, true, m.recall(key)
	}
	return slot.answer
}

func (m *memo[K, V]) recall(key K) V {
	answer, ok := m.answers[key]
	if !ok {
		if m.answers == nil || len(m.answers) == maxRemembered {
			m.answers = map[K]V{}
		}
		answer = m.ask(key)
		m.answers[key] = answer
	}
	return answer
}
