package history

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// The parts of an answer.
const (
	Events     = nodev1.HistoryPart_HISTORY_PART_EVENTS
	Admissions = nodev1.HistoryPart_HISTORY_PART_ADMISSIONS
	Flows      = nodev1.HistoryPart_HISTORY_PART_FLOWS
	Samples    = nodev1.HistoryPart_HISTORY_PART_SAMPLES
	Edits      = nodev1.HistoryPart_HISTORY_PART_EDITS
	Objects    = nodev1.HistoryPart_HISTORY_PART_OBJECTS
)

const (
	// MaxLimit bounds the events, the edits and the flows of one answer.
	MaxLimit = 50_000
	// maxBytes bounds the encoding of an answer's edits.
	maxBytes = 8 << 20
	// MaxSpan bounds a span, and the time from the first repeat of a folded event to the last.
	// So those that reach into a period begin at most this long before it.
	MaxSpan = time.Minute
	// ObjectPeriod is how far before a period the objects that it names may have been written.
	ObjectPeriod = time.Hour
)

// Query is a request that has been checked, with its defaults filled in.
type Query struct {
	// Since and Until are in Unix nanoseconds. The period includes Since, and not Until.
	Since, Until int64
	// EventFilter has the columns of [event.Columns], and FlowFilter those of [FlowColumns].
	EventFilter, FlowFilter *filter.Filter
	Limit                   int
	// Step is the length of a sample.
	Step  time.Duration
	parts []nodev1.HistoryPart
}

// ParseQuery checks a request. One without an end goes until now.
func ParseQuery(req *nodev1.ListHistoryRequest, now time.Time) (q Query, err error) {
	q = Query{
		Since: max(req.GetSince(), 0), Until: cmp.Or(req.GetUntil(), now.UnixNano()), parts: req.GetParts(),
		Limit: int(min(cmp.Or(req.GetLimit(), MaxLimit), MaxLimit)),
		Step:  time.Duration(min(max(req.GetSampleMinutes(), 1), 366*24*60)) * time.Minute,
	}
	if req.GetUntil() != 0 && q.Until <= q.Since {
		return q, fmt.Errorf("the period ends at %s, which is not after its start", time.Unix(0, q.Until).Format(time.RFC3339))
	}
	// Rounding up to a minute must not overflow.
	q.Until = min(q.Until, now.AddDate(1, 0, 0).UnixNano())
	if q.EventFilter, err = event.ParseFilter(req.GetEventFilters()...); err != nil {
		return q, err
	}
	q.FlowFilter, err = filter.Parse(FlowColumns(), req.GetFlowFilters()...)
	return q, err
}

// Wants reports whether the query asks for any of the parts.
func (q *Query) Wants(parts ...nodev1.HistoryPart) bool {
	return slices.ContainsFunc(parts, func(p nodev1.HistoryPart) bool { return slices.Contains(q.parts, p) })
}

// Minutes returns the period widened to whole minutes, as flows and samples take it.
func (q *Query) Minutes() (since, until int64) {
	const minute = int64(time.Minute)
	return q.Since / minute * minute, (q.Until + minute - 1) / minute * minute
}

// FlowRow is a flow as a filter sees it. A *FlowRow is a [filter.Row].
type FlowRow struct {
	Flow *nodev1.Flow
	// Dst is the flow's own, or one of its backends.
	Dst *nodev1.FlowEnd
}

// Value returns the cell at an index into [FlowColumns].
func (r *FlowRow) Value(column int) filter.Value { return flowColumns[column].value(r) }

// CurrentEpoch returns zero, since a flow has no epoch.
func (r *FlowRow) CurrentEpoch() uint32 { return 0 }

// FlowColumns describes the cells of a [FlowRow].
func FlowColumns() []filter.Column {
	all := make([]filter.Column, len(flowColumns))
	for i, c := range flowColumns {
		all[i] = filter.Column{Name: c.name, Kind: c.kind}
	}
	return all
}

var flowColumns = [...]struct {
	name  string
	kind  filter.Kind
	value func(*FlowRow) filter.Value
}{
	{"src_pod", filter.Pod, func(r *FlowRow) filter.Value { return filter.Value{Text: r.Flow.GetSrc().GetPod()} }},
	{"dst_pod", filter.Pod, func(r *FlowRow) filter.Value { return filter.Value{Text: r.Dst.GetPod()} }},
	{"src_workload", filter.Text, func(r *FlowRow) filter.Value { return filter.Value{Text: r.Flow.GetSrc().GetWorkload()} }},
	{"dst_workload", filter.Text, func(r *FlowRow) filter.Value { return filter.Value{Text: r.Dst.GetWorkload()} }},
	{"src_name", filter.Text, func(r *FlowRow) filter.Value { return filter.Value{Text: r.Flow.GetSrc().GetName()} }},
	{"dst_name", filter.Text, func(r *FlowRow) filter.Value { return filter.Value{Text: r.Dst.GetName()} }},
	{"service", filter.Text, func(r *FlowRow) filter.Value { return filter.Value{Text: r.Flow.GetService()} }},
	{"saddr", filter.Address, func(r *FlowRow) filter.Value { return addressOf(r.Flow.GetSrc()) }},
	{"daddr", filter.Address, func(r *FlowRow) filter.Value { return addressOf(r.Dst) }},
	{"proto", filter.Protocol, func(r *FlowRow) filter.Value {
		return filter.Value{Number: uint64(r.Flow.GetProto()), Absent: r.Flow.GetOverflow()}
	}},
	{"dport", filter.Port, func(r *FlowRow) filter.Value {
		return filter.Value{Number: uint64(r.Flow.GetDport()), Absent: !policy.Protocol(r.Flow.GetProto() & 0xff).HasPorts()}
	}},
}

func addressOf(end *nodev1.FlowEnd) filter.Value {
	addr, ok := netip.AddrFromSlice(end.GetAddress())
	return filter.Value{Addr: addr, Absent: !ok}
}

// matchesFlow reports whether the filter holds for a flow's own destination or for one of its backends.
func (q *Query) matchesFlow(f *nodev1.Flow) bool {
	holds := func(dst *nodev1.FlowEnd) bool { return q.FlowFilter.Match(&FlowRow{f, dst}) }
	return holds(f.GetDst()) || slices.ContainsFunc(f.GetBackends(), holds)
}
