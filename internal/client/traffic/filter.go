package traffic

import (
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
)

// subject is what a filter sees: a row, with the ends of one of its pairs.
type subject struct {
	*Row
	pair *Pair
}

type field struct {
	name  string
	kind  filter.Kind
	value func(*subject) filter.Value
}

func textField(name string, kind filter.Kind, get func(*subject) string) field {
	return field{name, kind, func(s *subject) filter.Value { return filter.Value{Text: get(s)} }}
}

func countField(name string, get func(*subject) uint64) field {
	return field{name, filter.Number, func(s *subject) filter.Value { return filter.Value{Number: get(s)} }}
}

// podOf returns a pair's Pod. Where that is not known, it returns a name in the
// end's namespace that no Pod has, so that ns= still holds.
func podOf(e flow.End, group End) string {
	if e.Pod == "" && group.Namespace != "" {
		return group.Namespace + "/"
	}
	return string(e.Pod)
}

var fields = []field{
	textField("src", filter.Names, func(s *subject) string { return s.Src.String() }),
	textField("dst", filter.Names, func(s *subject) string { return s.Dst.String() }),
	textField("src_workload", filter.Names, func(s *subject) string { return string(s.Src.Workload()) }),
	textField("dst_workload", filter.Names, func(s *subject) string { return string(s.Dst.Workload()) }),
	textField("src_pod", filter.Pod, func(s *subject) string { return podOf(s.pair.From, s.Src) }),
	textField("dst_pod", filter.Pod, func(s *subject) string { return podOf(s.pair.To, s.Dst) }),
	textField("src_name", filter.Text, func(s *subject) string { return s.pair.From.Name }),
	textField("dst_name", filter.Text, func(s *subject) string { return s.pair.To.Name }),
	textField("service", filter.Names, func(s *subject) string { return s.Service }),
	{"saddr", filter.Address, func(s *subject) filter.Value { return filter.Value{Addr: s.pair.From.Addr} }},
	{"daddr", filter.Address, func(s *subject) filter.Value { return filter.Value{Addr: s.pair.To.Addr} }},
	{"proto", filter.Protocol, func(s *subject) filter.Value {
		return filter.Value{Number: uint64(uint8(s.Protocol)), Absent: s.Protocol < 0}
	}},
	{"dport", filter.Port, func(s *subject) filter.Value {
		return filter.Value{Number: uint64(s.Port), Absent: !s.Protocol.HasPorts()}
	}},
	countField("opened", func(s *subject) uint64 { return s.Opened }),
	countField("connected", func(s *subject) uint64 { return s.Connected }),
	countField("failed", func(s *subject) uint64 { return s.Failed() }),
	countField("refused", func(s *subject) uint64 { return s.Refused }),
	countField("unanswered", func(s *subject) uint64 { return s.Unanswered }),
	countField("reset", func(s *subject) uint64 { return s.Reset }),
	countField("dropped", func(s *subject) uint64 { return s.Dropped() }),
	countField("audited", func(s *subject) uint64 { return s.Audited }),
	countField("bytes", func(s *subject) uint64 { return s.Bytes() }),
	{"handshake", filter.Duration, func(s *subject) filter.Value {
		return filter.Value{Number: uint64(s.Handshake()), Absent: s.Handshakes == 0}
	}},
}

func (s *subject) Value(column int) filter.Value { return fields[column].value(s) }
func (s *subject) CurrentEpoch() uint32          { return 0 }

// Columns returns what a filter of rows may name.
func Columns() []filter.Column {
	columns := make([]filter.Column, len(fields))
	for i, f := range fields {
		columns[i] = filter.Column{Name: f.name, Kind: f.kind}
	}
	return columns
}

// Filter returns a table of the pairs that a filter of [Columns] accepts. A term
// on a count, such as refused>0, looks at the whole row.
func (t *Table) Filter(f *filter.Filter) *Table {
	var s subject
	return t.Narrow(func(r *Row, p *Pair) bool {
		s = subject{r, p}
		return f.Match(&s)
	})
}

// Cells returns one of the row's pairs as a filter of [Columns] sees it.
func (r *Row) Cells(pair int) filter.Row { return &subject{r, &r.Pairs[pair]} }

// Matches reports whether a filter of [Columns] accepts any of the row's pairs.
func (r *Row) Matches(f *filter.Filter) bool {
	s := subject{Row: r}
	for i := range r.Pairs {
		if s.pair = &r.Pairs[i]; f.Match(&s) {
			return true
		}
	}
	return false
}
