// Package flowcount keeps who talked to whom on a node, by the minute. It takes
// the kernel's counts every few seconds, and names their ends as they are then.
package flowcount

import (
	"cmp"
	"slices"
	"time"
	"unique"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// retention is how long a minute is kept after its end.
	retention = 15 * time.Minute
	// A Pod gets assuredRows of a minute in each role. It gets more, up to
	// mostRows, while the minute has fewer than crowdedRows.
	assuredRows, mostRows, crowdedRows = 16, 2048, 16384
	// keptRows bounds all minutes together. Beyond it the oldest go early.
	keptRows = 65536
)

// key names a row. Its ends have the names of the time, so it outlives its Pods.
type key struct {
	role     nodev1.FlowRole
	src, dst flow.End
	protocol policy.Protocol
	port     uint16
	service  string
	overflow bool
}

// rest returns the key that sums the rows of k's own Pod that have no room.
func (k key) rest() key {
	rest := key{role: k.role, overflow: true}
	if k.role == nodev1.FlowRole_FLOW_ROLE_CLIENT {
		rest.src = flow.End{Pod: k.src.Pod, Workload: k.src.Workload}
	} else {
		rest.dst = flow.End{Pod: k.dst.Pod, Workload: k.dst.Workload}
	}
	return rest
}

type row struct {
	flow.Counts
	// backends is where the row's Service has led. Rows share it, so it is never changed in place.
	backends []flow.End
	// lastConnected is in Unix nanoseconds, and zero if no flow connected.
	lastConnected int64
}

func (r *row) add(o row) {
	r.Add(o.Counts)
	r.lastConnected = max(r.lastConnected, o.lastConnected)
	if r.backends == nil || slices.Equal(r.backends, o.backends) {
		r.backends = o.backends
		return
	}
	for _, backend := range o.backends {
		if !slices.Contains(r.backends, backend) {
			r.backends = append(slices.Clip(r.backends), backend)
		}
	}
}

// keyID is a key that all minutes share one copy of.
type keyID = unique.Handle[key]

type minute struct {
	start time.Time
	rows  map[keyID]*row
	// shares counts the rows of each Pod and role, under their rest key.
	shares map[keyID]int
}

// minutes is the recent minutes that had traffic, oldest first.
type minutes struct {
	// since is when the period that they cover began.
	since time.Time
	kept  []*minute
}

// add counts flows in the minute that holds a time.
func (ms *minutes) add(at time.Time, k key, r row) {
	start := at.Truncate(time.Minute)
	// If the clock was set back, the latest minute goes on.
	if len(ms.kept) == 0 || start.After(ms.kept[len(ms.kept)-1].start) {
		ms.kept = append(ms.kept, &minute{start: start, rows: map[keyID]*row{}, shares: map[keyID]int{}})
	}
	m, id := ms.kept[len(ms.kept)-1], unique.Make(k)
	if m.rows[id] == nil {
		rest := unique.Make(k.rest())
		used := m.shares[rest]
		if k.overflow || used >= mostRows || used >= assuredRows && len(m.rows) >= crowdedRows {
			id, r.backends = rest, nil
		} else {
			used++
		}
		m.shares[rest] = used
		if m.rows[id] == nil {
			m.rows[id] = &row{}
		}
	}
	m.rows[id].add(r)
}

// takeBack removes failures of flows that have had another outcome since, from the latest minutes that have them.
func (ms *minutes) takeBack(k key, refused, unanswered uint64) {
	take := func(count, n *uint64) {
		taken := min(*count, *n)
		*count, *n = *count-taken, *n-taken
	}
	id := unique.Make(k)
	for _, m := range slices.Backward(ms.kept) {
		if r := m.rows[id]; r != nil {
			take(&r.Refused, &refused)
			take(&r.Unanswered, &unanswered)
		}
	}
}

// trim forgets the minutes that are too old, or too many.
func (ms *minutes) trim(now time.Time) {
	oldest, rows := now.Add(-retention).Truncate(time.Minute), 0
	for i, m := range slices.Backward(ms.kept) {
		if rows += len(m.rows); m.start.Before(oldest) || rows > keptRows && i < len(ms.kept)-1 {
			oldest = later(oldest, m.start.Add(time.Minute))
			ms.kept = slices.Delete(ms.kept, 0, i+1)
			break
		}
	}
	ms.since = later(ms.since, oldest)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// report sums the minutes from the one that holds a time.
func (ms *minutes) report(since, until time.Time) *nodev1.FlowReport {
	since = since.Truncate(time.Minute)
	sums := map[keyID]*row{}
	for _, m := range ms.kept {
		if m.start.Before(since) {
			continue
		}
		for id, r := range m.rows {
			if sums[id] == nil {
				sums[id] = &row{}
			}
			sums[id].add(*r)
		}
	}
	report := &nodev1.FlowReport{Since: min(later(since, ms.since).UnixNano(), until.UnixNano()), Until: until.UnixNano()}
	for id, r := range sums {
		report.Flows = append(report.Flows, flowMessage(id.Value(), r))
	}
	return report
}

// records returns a record for each row of the minutes that start from since and before until.
func (ms *minutes) records(since, until time.Time) (records []history.Record) {
	for _, m := range ms.kept {
		if m.start.Before(since) || !m.start.Before(until) {
			continue
		}
		for id, r := range m.rows {
			f := flowMessage(id.Value(), r)
			f.LastConnected = r.lastConnected
			records = append(records, history.Record{Time: m.start.UnixNano(), Flow: f})
		}
	}
	return records
}

func flowMessage(k key, r *row) *nodev1.Flow {
	f := &nodev1.Flow{
		Role: k.role, Src: endMessage(k.src), Dst: endMessage(k.dst), Proto: uint32(k.protocol), Dport: uint32(k.port),
		Service: k.service, Counts: r.Message(), Overflow: k.overflow,
	}
	for _, backend := range r.backends {
		f.Backends = append(f.Backends, endMessage(backend))
	}
	return f
}

func endMessage(e flow.End) *nodev1.FlowEnd {
	return &nodev1.FlowEnd{Pod: string(e.Pod), Workload: string(e.Workload), Name: e.Name, Address: e.Addr.AsSlice(), Port: uint32(e.Port)}
}

// overflows returns, for each Pod that has lacked room for rows, how many flows were summed.
func (ms *minutes) overflows() map[policy.PodName]uint64 {
	summed := map[policy.PodName]uint64{}
	for _, m := range ms.kept {
		for rest := range m.shares {
			if r := m.rows[rest]; r != nil {
				k := rest.Value()
				summed[cmp.Or(k.src.Pod, k.dst.Pod)] += r.Opened
			}
		}
	}
	return summed
}
