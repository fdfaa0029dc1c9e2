package history

import (
	"cmp"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
)

// flowSums adds up the minutes of each flow.
type flowSums struct {
	sums map[flowKey]*flowSum
	// omitted counts the records that found no room.
	omitted int
}

type flowKey struct {
	src, dst    endKey
	role        nodev1.FlowRole
	proto, port uint32
	service     string
}

type endKey struct {
	pod, workload, name, address string
	port                         uint32
}

type flowSum struct {
	first         *nodev1.Flow
	counts        flow.Counts
	backends      map[endKey]*nodev1.FlowEnd
	lastConnected int64
}

func keyOf(e *nodev1.FlowEnd) endKey {
	return endKey{e.GetPod(), e.GetWorkload(), e.GetName(), string(e.GetAddress()), e.GetPort()}
}

func (a endKey) compare(b endKey) int {
	return cmp.Or(cmp.Compare(a.pod, b.pod), cmp.Compare(a.workload, b.workload), cmp.Compare(a.name, b.name),
		cmp.Compare(a.address, b.address), cmp.Compare(a.port, b.port))
}

func (a flowKey) compare(b flowKey) int {
	return cmp.Or(a.src.compare(b.src), a.dst.compare(b.dst), cmp.Compare(a.role, b.role),
		cmp.Compare(a.proto, b.proto), cmp.Compare(a.port, b.port), cmp.Compare(a.service, b.service))
}

func (s *flowSums) add(f *nodev1.Flow) {
	key := flowKey{keyOf(f.GetSrc()), keyOf(f.GetDst()), f.GetRole(), f.GetProto(), f.GetDport(), f.GetService()}
	sum := s.sums[key]
	if sum == nil {
		if len(s.sums) >= MaxLimit {
			s.omitted++
			return
		}
		sum = &flowSum{first: f}
		s.sums[key] = sum
	}
	sum.counts.Add(flow.CountsOf(f.GetCounts()))
	sum.lastConnected = max(sum.lastConnected, f.GetLastConnected())
	for _, backend := range f.GetBackends() {
		if sum.backends == nil {
			sum.backends = map[endKey]*nodev1.FlowEnd{}
		}
		sum.backends[keyOf(backend)] = backend
	}
}

// sorted returns the sums in an order that does not depend on that of the records.
func (s *flowSums) sorted() (flows []*nodev1.Flow) {
	for _, key := range slices.SortedFunc(maps.Keys(s.sums), flowKey.compare) {
		sum := s.sums[key]
		f := &nodev1.Flow{
			Role: key.role, Src: sum.first.GetSrc(), Dst: sum.first.GetDst(), Proto: key.proto, Dport: key.port, Service: key.service,
			Overflow: sum.first.GetOverflow(), Counts: sum.counts.Message(), LastConnected: sum.lastConnected,
		}
		for _, backend := range slices.SortedFunc(maps.Keys(sum.backends), endKey.compare) {
			f.Backends = append(f.Backends, sum.backends[backend])
		}
		flows = append(flows, f)
	}
	return flows
}
