//go:build linux

package mapview

import (
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// row is one dump's cursor: the raw entry that it is at, and what it has learnt
// on the way. It is a filter.Row.
type row struct {
	key, value []byte
	// index counts the entries of its map before this one.
	index int

	columns []column
	node    string
	epoch   uint32
	// now is on the kernel's monotonic clock.
	now   time.Duration
	flows flows

	// owners is qualified by Vpc.
	owners    byAddress[*Pod]
	endpoints byID[uint32]
	vpcs      byID[uint32]
	policies  byID[uint64]

	// ends is nil if the names do not implement it. services is qualified as in serviceAt.
	ends      Ends
	workloads byID[uint32]
	services  byAddress[string]
}

func (v *View) newRow() *row {
	r := &row{node: v.node, flows: flows{lifetimes: v.lifetimes}}
	r.endpoints.ask, r.vpcs.ask, r.policies.ask = v.names.Endpoint, v.names.Vpc, v.names.Policy
	r.owners.ask = func(key qualified) *Pod { return new(v.names.Owner(uint32(key.by), key.addr.Addr())) }
	r.ends, _ = v.names.(Ends)
	r.workloads.ask, r.services.ask = r.askWorkload, r.askService
	return r
}

// enter readies the row for the entries of a map.
func (r *row) enter(t *table) {
	r.columns, r.flows = t.columns, flows{table: t.m, lifetimes: r.flows.lifetimes}
}

// moveTo puts the row at an entry of a batch.
func (r *row) moveTo(batch *bpfmap.Batch, i int) {
	r.key, r.value, r.flows.current = batch.Key(i), batch.Value(i), nil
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

func (r *row) owner(vpcID uint32, addr bpf.Address) *Pod {
	return r.owners.get(qualified{addr, uint64(vpcID)})
}

func (r *row) ownerAt(vpc, addr *field) *Pod {
	return r.owner(uint32(vpc.number(r)), bpf.AddressOf(addr.addr(r)))
}
