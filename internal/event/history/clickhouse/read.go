package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// Bounds of one answer, over all nodes. Reaching one is a gap.
const (
	// maxRows bounds the flows, the gaps, and the events that are looked through.
	maxRows = 4 * history.MaxLimit
	// maxSmallRows bounds the samples and the nodes' copies of edits, which take little memory.
	maxSmallRows = 2_000_000
)

// NodeHistory is one node's answer. Its History names the cluster.
type NodeHistory struct {
	Node    string
	History *nodev1.History
}

// Read answers a request for the given nodes of a cluster, sorted by cluster and node. No nodes
// means all, and an empty cluster too. Times are on the nodes' clocks.
//
// It takes one query for each part and two for the coverage, however many nodes there are, and
// changes no setting. The request's limit counts the events of all nodes together.
func (db *Database) Read(ctx context.Context, req *nodev1.ListHistoryRequest, nodes []string, cluster string) ([]NodeHistory, error) {
	q, err := history.ParseQuery(req, time.Now())
	if err != nil {
		return nil, err
	}
	r := &reading{db: db, q: q, scope: "1", answers: map[origin]*history.Answer{}, epochs: map[origin]uint32{}}
	if cluster != "" {
		r.scope = "cluster = " + filter.Quote(cluster)
	}
	if len(nodes) > 0 {
		r.scope += " AND node IN " + list(nodes)
	}
	// The spans are read before the records. What arrives meanwhile is then extra, and not missing.
	for _, step := range []struct {
		wanted bool
		read   func(context.Context) error
	}{
		{q.EventFilter.Reads("epoch"), r.currentEpochs},
		{true, r.spans},
		{true, r.gaps},
		{q.Wants(history.Events, history.Admissions), r.events},
		{q.Wants(history.Flows), r.flows},
		{q.Wants(history.Edits), r.edits},
		{q.Wants(history.Objects), r.objects},
		{q.Wants(history.Samples), r.samples},
	} {
		if !step.wanted {
			continue
		}
		if err := step.read(ctx); err != nil {
			return nil, err
		}
	}
	return r.result(), nil
}

func list(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = filter.Quote(value)
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}

// origin is the node that a row came from.
type origin struct{ cluster, node string }

func (f *fields) origin() origin { return origin{f.text(), f.text()} }

// reading is one call of Read.
type reading struct {
	db *Database
	q  history.Query
	// scope is the condition on cluster and node.
	scope   string
	epochs  map[origin]uint32
	answers map[origin]*history.Answer
	// lacks are the gaps that all nodes share.
	lacks []*nodev1.Gap
}

func (r *reading) answer(o origin) *history.Answer {
	if r.answers[o] == nil {
		r.answers[o] = history.NewAnswer(r.q, o.node, r.epochs[o])
	}
	return r.answers[o]
}

// cut notes that a bound left out rows from before a time.
func (r *reading) cut(until int64) {
	r.lacks = append(r.lacks, &nodev1.Gap{Until: until, Cause: nodev1.GapCause_GAP_CAUSE_LIMIT})
}

func (r *reading) result() (all []NodeHistory) {
	if r.q.Wants(history.Admissions) {
		r.lacks = append(r.lacks, &nodev1.Gap{Until: r.q.Until, Cause: nodev1.GapCause_GAP_CAUSE_ADMISSIONS})
	}
	for _, o := range slices.SortedFunc(maps.Keys(r.answers), func(a, b origin) int {
		return cmp.Or(cmp.Compare(a.cluster, b.cluster), cmp.Compare(a.node, b.node))
	}) {
		for _, gap := range r.lacks {
			r.answers[o].Lacks(gap)
		}
		h := r.answers[o].History()
		h.Cluster = o.cluster
		all = append(all, NodeHistory{o.node, h})
	}
	return all
}

// during is the condition on a row's time. The hour is what the table is sorted by.
func during(since, until int64) string {
	return fmt.Sprintf("hour >= %d AND hour <= %d AND time >= %d AND time < %d", hourOf(since), hourOf(until), since, until)
}

// from selects the rows of a kind in a period, each once.
func (r *reading) from(k kind, since, until int64) string {
	return fmt.Sprintf(" FROM %s FINAL WHERE kind = '%s' AND %s AND %s", r.db.table(), k, r.scope, during(since, until))
}

// currentEpochs finds what epoch=current stands for: the epoch of each node's latest edit.
func (r *reading) currentEpochs(ctx context.Context) error {
	return r.db.query(ctx, "SELECT cluster, node, argMax(epoch, time)"+r.from(editRow, 0, math.MaxInt64)+" GROUP BY cluster, node", func(f *fields) bool {
		o := f.origin()
		r.epochs[o] = uint32(f.uint() & math.MaxUint32)
		return true
	})
}

// spans reads each run of spans in the period as one. Of the other runs it takes
// the nearest start on either side, which tells an outage from the end of history.
func (r *reading) spans(ctx context.Context) error {
	since, until := r.q.Minutes()
	since -= int64(history.MaxSpan)
	// A node that stopped sending is still listed for a while, with no coverage. One that had not begun is not.
	const remembered = 48 * time.Hour
	outside := map[origin][]history.Record{}
	err := r.db.query(ctx, fmt.Sprintf(`SELECT cluster, node, began, ended FROM (
			SELECT cluster, node, min(time) AS began, max(last) AS ended FROM %s
			WHERE %s AND (kind = '%s' OR kind = '%s' AND %s) GROUP BY cluster, node, store, first)
		ORDER BY greatest(%d - ended, began - %d)
		LIMIT 1 BY cluster, node, least(greatest(began, %[6]d), %[7]d), least(greatest(ended, %[6]d), %[7]d)`,
		r.db.table(), r.scope, startRow, spanRow, during(since, until), since, until), func(f *fields) bool {
		o, run := f.origin(), history.Record{Time: f.int(), Span: &history.Span{Until: f.int()}}
		if run.Time < until && run.Span.Until > since-int64(remembered) {
			r.answer(o).Add(run)
		} else {
			outside[o] = append(outside[o], run)
		}
		return true
	})
	for o, runs := range outside {
		if r.answers[o] != nil || len(runs) > 1 {
			for _, run := range runs {
				r.answer(o).Add(run)
			}
		}
	}
	return err
}

func (r *reading) gaps(ctx context.Context) error {
	since, until := r.q.Minutes()
	rows := 0
	return r.db.query(ctx, fmt.Sprintf("SELECT cluster, node, time, last, body%s AND first < %d ORDER BY first DESC LIMIT %d",
		r.from(gapRow, since-int64(history.MaxSpan), math.MaxInt64), until, maxRows), func(f *fields) bool {
		o, record, lost := f.origin(), history.Record{Time: f.int(), Span: &history.Span{Until: f.int()}}, &nodev1.Coverage{}
		f.message(lost)
		record.Span.Gaps = lost.GetGaps()
		r.answer(o).Add(record)
		if rows++; rows == maxRows {
			r.cut(record.Span.Until)
		}
		return true
	})
}

// events reads the latest events that match. Where SQL cannot decide the filter, it looks through more.
func (r *reading) events(ctx context.Context) error {
	condition, limit := r.q.EventFilter.SQL(filterTable()), maxRows
	if condition.Exact() {
		limit = r.q.Limit + 1
	}
	var rows, kept int
	var oldest int64
	return r.db.query(ctx, fmt.Sprintf("SELECT cluster, node, time, sequence, body%s AND last >= %d AND %s ORDER BY time DESC, sequence DESC LIMIT %d",
		r.from(eventRow, r.q.Since-int64(history.MaxSpan), r.q.Until), r.q.Since, condition.Maybe, limit), func(f *fields) bool {
		o, record := f.origin(), history.Record{Time: f.int(), Sequence: f.uint(), Event: &nodev1.Event{}}
		f.message(record.Event)
		if r.q.EventFilter.Match(&event.Row{Event: record.Event, Node: o.node, Epoch: r.epochs[o]}) {
			if kept == r.q.Limit {
				r.cut(oldest)
				return false
			}
			kept, oldest = kept+1, record.Time
			r.answer(o).Add(record)
		}
		if rows++; rows == limit {
			r.cut(record.Time)
		}
		return true
	})
}

// sums selects what [fields.flow] reads after the body.
func sums() string { return "max(last), " + strings.Join(formatEach("sum(%s)", countColumns), ", ") }

func (f *fields) flow() *nodev1.Flow {
	flow := &nodev1.Flow{}
	f.message(flow)
	flow.LastConnected, flow.Counts = f.int(), &nodev1.FlowCounts{}
	for _, count := range countsOf(flow.Counts) {
		*count = f.uint()
	}
	return flow
}

// flows sums each flow over the period. If there are too many, those that failed most are kept.
func (r *reading) flows(ctx context.Context) error {
	since, until := r.q.Minutes()
	rows := 0
	return r.db.query(ctx, fmt.Sprintf(`SELECT cluster, node, body, %s%s AND %s GROUP BY cluster, node, body
		ORDER BY sum(refused + unanswered + resets + denied + revoked + kernel_dropped + audited) DESC, sum(opened) DESC LIMIT %d`,
		sums(), r.from(flowRow, since, until), flowCondition(r.q.FlowFilter).Maybe, maxRows), func(f *fields) bool {
		r.answer(f.origin()).AddSum(history.Flows, since, f.flow())
		if rows++; rows == maxRows {
			r.cut(until)
		}
		return true
	})
}

// samples sums each step. The flows that surely match are summed together, under the name of any one of them.
func (r *reading) samples(ctx context.Context) error {
	since, until := r.q.Minutes()
	condition, rows := flowCondition(r.q.FlowFilter), 0
	return r.db.query(ctx, fmt.Sprintf(`SELECT cluster, node, intDiv(time, %d) * %[1]d AS step, any(body), %s%s AND %s
		GROUP BY cluster, node, step, role, if(materialize(%s), '', body) ORDER BY step DESC LIMIT %d`,
		r.q.Step, sums(), r.from(flowRow, since, until), condition.Maybe, condition.Surely, maxSmallRows), func(f *fields) bool {
		o, step := f.origin(), f.int()
		r.answer(o).AddSum(history.Samples, step, f.flow())
		if rows++; rows == maxSmallRows {
			r.cut(step + int64(r.q.Step))
		}
		return true
	})
}

// edits reads the latest edits. Every node has a copy of most, so each comes once, with the list of its copies.
func (r *reading) edits(ctx context.Context) error {
	var rows, copies int
	var oldest int64
	return r.db.query(ctx, fmt.Sprintf(`SELECT max(time) AS latest, body, arrayStringConcat(groupArray(concat(
			cluster, '\t', node, '\t', toString(time), '\t', toString(sequence), '\t', toString(last), '\t', toString(epoch), '\n')))
		%s GROUP BY body ORDER BY latest DESC, max(sequence) DESC LIMIT %d`, r.from(editRow, r.q.Since, r.q.Until), r.q.Limit+1), func(f *fields) bool {
		if rows++; rows > r.q.Limit || copies >= maxSmallRows {
			r.cut(oldest)
			return false
		}
		oldest = f.int()
		var edit nodev1.Edit
		f.message(&edit)
		err := readRows(strings.NewReader(f.text()), func(f *fields) bool {
			r.answer(f.origin()).Add(history.Record{Time: f.int(), Sequence: f.uint(), Edit: &nodev1.Edit{
				Time: f.int(), Epoch: uint32(f.uint() & math.MaxUint32),
				Cause: edit.GetCause(), Change: edit.GetChange(), Before: edit.GetBefore(), After: edit.GetAfter(), Missed: edit.GetMissed(),
			}})
			copies++
			return true
		})
		f.err = cmp.Or(f.err, err)
		return true
	})
}

// objects reads the objects that the answers name: of each, the last version in the period and the first after it.
func (r *reading) objects(ctx context.Context) error {
	wanted, stored := map[origin][]string{}, map[string]bool{}
	for o, answer := range r.answers {
		wanted[o] = answer.Names()
		for _, name := range wanted[o] {
			stored[filter.StoredText(name)] = true
		}
	}
	if len(stored) == 0 {
		return nil
	}
	// The server limits a statement's length, so a long list is left to this side.
	const maxList = 64 << 10
	named := "src_pod IN " + list(slices.Collect(maps.Keys(stored)))
	if len(named) > maxList {
		named = "1"
	}
	since, until := r.q.Minutes()
	return r.db.query(ctx, fmt.Sprintf(`SELECT cluster, node, argMax(time, if(time < %d, time, -time) AS nearness), argMax(body, nearness)%s AND %s
		GROUP BY cluster, node, src_pod, time < %[1]d`,
		r.q.Until, r.from(objectRow, since-int64(history.ObjectPeriod+history.MaxSpan), until+int64(history.MaxSpan)), named), func(f *fields) bool {
		o, record := f.origin(), history.Record{Time: f.int(), Object: &nodev1.Object{}}
		f.message(record.Object)
		if _, found := slices.BinarySearch(wanted[o], history.ObjectName(record.Object)); found {
			r.answer(o).Add(record)
		}
		return true
	})
}
