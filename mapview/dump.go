//go:build linux

package mapview

import (
	"context"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Dump sends the rows of a map, and of its sibling for IPv6, that match the request's filters. It reads on past
// the limit, to count them. send may keep its parts, and its error is returned as
// it is. Other errors are gRPC statuses: InvalidArgument for an unknown map or a
// bad filter.
func (v *View) Dump(ctx context.Context, request *nodev1.DumpMapRequest, send func(*nodev1.DumpMapResponse) error) error {
	t, ok := v.tables[request.GetName()]
	if !ok {
		return status.Error(codes.InvalidArgument, v.unknownMap(request.GetName()).Error())
	}
	wanted, err := filter.Parse(t.schema, request.GetFilters()...)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}

	r := v.newRow()
	r.now = bpfmap.Now()
	if err := v.epochs.Lookup(uint32(0), &r.epoch); err != nil {
		return status.Errorf(codes.Internal, "read the node's epoch: %v", err)
	}
	header := &nodev1.DumpHeader{Map: t.describe(), Epoch: r.epoch, Time: time.Now().UnixNano(), MonotonicNs: uint64(r.now)}
	tables := []*table{t}
	if t.sibling != nil && !t.sibling.isEmpty() {
		tables = append(tables, t.sibling)
		if !t.sharesRoom() {
			header.Map.MaxEntries += t.sibling.m.MaxEntries()
		}
	}
	d := dump{row: r, wanted: wanted, limit: request.GetLimit(), out: maptable.NewWriter(header, send), summary: &nodev1.DumpSummary{}}
	for _, t := range tables {
		if err := d.add(ctx, t); err != nil {
			return err
		}
	}
	return d.out.Close(d.summary)
}

// dump is a request that is being answered.
type dump struct {
	row     *row
	wanted  *filter.Filter
	limit   uint32
	out     *maptable.Writer
	summary *nodev1.DumpSummary
}

// add sends and counts the rows of one map.
func (d *dump) add(ctx context.Context, t *table) error {
	r, summary, before := d.row, d.summary, d.summary.GetTotal()
	r.enter(t)
	batches, err := t.read(ctx, r, d.wanted, d.limit)
	if err != nil {
		return err
	}
	for batch, err := range batches {
		if err := t.check(ctx, err); err != nil {
			return err
		}
		for i := range batch.Len {
			r.moveTo(batch, i)
			r.index = int(summary.Total - before)
			summary.Total++
			if t.counters != nil {
				t.sumCPUs(r.value)
			}
			if !d.wanted.Match(r) {
				continue
			}
			if summary.Matched++; d.limit != 0 && summary.Matched > d.limit {
				summary.Cut = true
			} else if err := d.out.Write(r); err != nil {
				return err
			}
		}
	}
	return t.check(ctx, r.flows.err)
}

func (v *View) unknownMap(name string) error {
	// Longer than any map's name; comparing a huge one would only burn time.
	const longest = 64
	return nearest.Unknown("map", name[:min(len(name), longest)], v.mapNames())
}

// read returns the map's entries, which are read as they are sent. Conntrack's rows
// depend on each other, so if many will need their twin, all are first copied to r.flows.
func (t *table) read(ctx context.Context, r *row, wanted *filter.Filter, limit uint32) (iter.Seq2[*bpfmap.Batch, error], error) {
	if withoutFamily(t.name) != conntrackMap || !wanted.Reads(expiresIn) && t.sendsFew(r, wanted, limit) {
		return bpfmap.Batches(t.m), nil
	}
	for batch, err := range bpfmap.Batches(t.m) {
		if err := t.check(ctx, err); err != nil {
			return nil, err
		}
		r.flows.batches = append(r.flows.batches, batch.Clone())
	}
	return func(yield func(*bpfmap.Batch, error) bool) {
		for _, batch := range r.flows.batches {
			if !yield(batch, nil) {
				return
			}
		}
	}, nil
}

// sendsFew guesses whether a dump has at most maxLookups rows. Entries come in the
// order of their hashes, so the first batch is a fair sample. A wrong guess costs only time.
func (t *table) sendsFew(r *row, wanted *filter.Filter, limit uint32) bool {
	if limit != 0 && limit <= maxLookups {
		return true
	}
	for sample, err := range bpfmap.Batches(t.m) {
		if err != nil {
			break
		}
		matched := 0
		for i := range sample.Len {
			if r.moveTo(sample, i); wanted.Match(r) {
				matched++
			}
		}
		return matched*int(t.m.MaxEntries()) <= maxLookups*sample.Len
	}
	return true
}

// sumCPUs adds every CPU's counters to the first's.
func (t *table) sumCPUs(values []byte) {
	stride := int(t.m.ValueSize())
	for other := values[stride:]; len(other) > 0; other = other[stride:] {
		for _, f := range t.counters {
			for at := f.offset; at < f.offset+f.count*f.size; at += f.size {
				store(values[at:], f.size, load(values[at:], f.size)+load(other[at:], f.size))
			}
		}
	}
}
