package history

import (
	"cmp"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
)

// Answer makes one node's answer to a query out of records. It takes them in any
// order, and passes over those that the query does not ask for, so a store may offer too many.
type Answer struct {
	// Except, if set, picks records that Add passes over, since another source gives them.
	Except func(Record) bool

	query    Query
	row      event.Row
	events   latest[*nodev1.Event]
	edits    latest[*nodev1.Edit]
	flows    flowSums
	samples  map[int64]*sample
	objects  map[string]Record
	coverage coverage
}

type sample struct{ client, server flow.Counts }

// NewAnswer returns an empty answer of a node. In a filter, epoch=current stands for the given epoch.
func NewAnswer(q Query, node string, epoch uint32) *Answer {
	return &Answer{
		query: q, row: event.Row{Node: node, Epoch: epoch},
		events: latest[*nodev1.Event]{limit: q.Limit}, edits: latest[*nodev1.Edit]{limit: q.Limit},
		flows: flowSums{sums: map[flowKey]*flowSum{}}, samples: map[int64]*sample{}, objects: map[string]Record{},
	}
}

// Add offers a record, and keeps what it points to. A flow may be the sum of
// several minutes of one step.
func (a *Answer) Add(r Record) {
	switch q := &a.query; {
	case a.Except != nil && a.Except(r):
	case r.Event != nil:
		// Some repeats of a folded event may lie in the period, though the first does not.
		a.row.Event = r.Event
		if q.Wants(Events, Admissions) && max(r.Time, r.Event.GetLastTime()) >= q.Since && r.Time < q.Until && q.EventFilter.Match(&a.row) {
			a.events.add(stamped[*nodev1.Event]{time: r.Time, sequence: r.Sequence, value: r.Event})
		}
	case r.Flow != nil:
		if since, until := q.Minutes(); r.Time >= since && r.Time < until && q.matchesFlow(r.Flow) {
			a.addFlow(r.Time, r.Flow)
		}
	case r.Edit != nil:
		if q.Wants(Edits) && r.Time >= q.Since && r.Time < q.Until {
			a.edits.add(stamped[*nodev1.Edit]{time: r.Time, sequence: r.Sequence, bytes: r.Size(), value: r.Edit})
		}
	case r.Object != nil:
		name := ObjectName(r.Object)
		// An object is written a moment after the record that first names it.
		if _, until := q.Minutes(); q.Wants(Objects) && r.Time < until+int64(MaxSpan) && supersedes(r.Time, a.objects[name].Time, q.Until) {
			a.objects[name] = r
		}
	case r.Span != nil:
		a.coverage.add(r.Time, r.Span)
	}
}

// supersedes picks the latest version before until, or else the earliest after it.
func supersedes(time, kept, until int64) bool {
	if time >= until || kept >= until {
		return kept == 0 || time < kept
	}
	return time >= kept
}

func (a *Answer) addFlow(minute int64, f *nodev1.Flow) {
	if a.query.Wants(Flows) {
		a.flows.add(f)
	}
	if a.query.Wants(Samples) {
		a.addSample(minute, f)
	}
}

// AddSum offers a flow that a store has summed within the period, to one part only:
// to Flows, or to Samples for the step that holds time.
func (a *Answer) AddSum(part nodev1.HistoryPart, time int64, f *nodev1.Flow) {
	switch {
	case !a.query.matchesFlow(f):
	case part == Samples:
		a.addSample(time, f)
	default:
		a.flows.add(f)
	}
}

func (a *Answer) addSample(minute int64, f *nodev1.Flow) {
	step := minute - minute%int64(a.query.Step)
	if a.samples[step] == nil {
		a.samples[step] = &sample{}
	}
	if s := a.samples[step]; f.GetRole() == nodev1.FlowRole_FLOW_ROLE_SERVER {
		s.server.Add(flow.CountsOf(f.GetCounts()))
	} else {
		s.client.Add(flow.CountsOf(f.GetCounts()))
	}
}

// Full reports whether the answer has more events than it can send. A store that offers them
// newest first can then stop.
func (a *Answer) Full() bool { return a.events.full() }

// Lacks notes a gap that no span tells of.
func (a *Answer) Lacks(gap *nodev1.Gap) { a.coverage.gaps = append(a.coverage.gaps, gap) }

// Names returns the [Mentions] of the events and flows so far, sorted. These are the objects that the answer needs.
func (a *Answer) Names() []string {
	names := Mentions{}
	for _, e := range a.events.sorted() {
		names.AddEvent(e)
	}
	for _, sum := range a.flows.sums {
		names.AddFlow(sum.first)
		for _, backend := range sum.backends {
			names.add(backend.GetPod(), backend.GetName())
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// History returns the answer.
func (a *Answer) History() *nodev1.History {
	h := &nodev1.History{Events: a.events.sorted(), Edits: a.edits.sorted(), Flows: a.flows.sorted()}
	for _, step := range slices.Sorted(maps.Keys(a.samples)) {
		s := a.samples[step]
		h.Samples = append(h.Samples, &nodev1.Sample{Time: step, Client: s.client.Message(), Server: s.server.Message()})
	}
	if a.query.Wants(Objects) {
		for _, name := range a.Names() {
			if object := a.objects[name].Object; object != nil {
				h.Objects = append(h.Objects, object)
			}
		}
	}

	since, until := a.query.Since, a.query.Until
	if a.query.Wants(Flows, Samples) && !a.query.Wants(Events, Admissions, Edits) {
		since, until = a.query.Minutes()
	}
	c := coverage{spans: a.coverage.spans, gaps: slices.Clone(a.coverage.gaps)}
	if cut := max(a.events.cut, a.edits.cut); cut > 0 {
		c.gaps = append(c.gaps, &nodev1.Gap{Since: since, Until: cut, Cause: nodev1.GapCause_GAP_CAUSE_LIMIT})
	}
	if a.flows.omitted > 0 {
		c.gaps = append(c.gaps, &nodev1.Gap{Since: since, Until: until, Cause: nodev1.GapCause_GAP_CAUSE_LIMIT})
	}
	h.Coverage = c.within(since, until)
	return h
}

// latest keeps the latest values of any number, up to limit and to maxBytes.
type latest[T any] struct {
	limit int
	kept  []stamped[T]
	bytes int
	// cut is the time of the oldest value that is kept, once an older one has gone.
	cut int64
}

type stamped[T any] struct {
	time     int64
	sequence uint64
	bytes    int
	value    T
}

func (l *latest[T]) add(s stamped[T]) {
	if s.time < l.cut {
		return
	}
	// The slack of a quarter makes sorting rare.
	if l.kept, l.bytes = append(l.kept, s), l.bytes+s.bytes; len(l.kept) > l.limit*5/4 || l.bytes > maxBytes*5/4 {
		l.trim()
	}
}

func (l *latest[T]) full() bool { return l.cut > 0 || len(l.kept) > l.limit }

func (l *latest[T]) trim() {
	slices.SortStableFunc(l.kept, func(a, b stamped[T]) int {
		return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.sequence, b.sequence))
	})
	extra := 0
	for ; len(l.kept)-extra > l.limit || l.bytes > maxBytes && extra < len(l.kept)-1; extra++ {
		l.bytes -= l.kept[extra].bytes
	}
	if extra > 0 {
		l.kept = slices.Delete(l.kept, 0, extra)
		l.cut = l.kept[0].time
	}
}

func (l *latest[T]) sorted() (values []T) {
	l.trim()
	for _, s := range l.kept {
		values = append(values, s.value)
	}
	return values
}
