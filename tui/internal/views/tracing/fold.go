package tracing

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/journey"
)

// kind is what identical journeys share: the hosts, the service, the sort of
// packet, every step and the fate. Times, sizes, epochs and client ports may differ.
type kind string

func kindOf(j *journey.Journey, unwatched bool) kind {
	b := make([]byte, 0, 256)
	numbers := func(values ...int64) {
		for _, v := range values {
			b = binary.AppendVarint(b, v)
		}
	}
	texts := func(values ...string) {
		for _, s := range values {
			numbers(int64(len(s)))
			b = append(b, s...)
		}
	}
	e := j.Packet()
	way, port := "request", e.GetDport()
	if j.Reply {
		way, port = "reply", e.GetSport()
	}
	if !flowOf(j).Protocol.HasPorts() {
		port = 0
	}
	if unwatched {
		way += " out of sight"
	}
	texts(way, journey.Label(e), string(e.GetSaddr()), string(e.GetDaddr()))
	numbers(int64(e.GetVpcId()), int64(e.GetProto()), int64(port), int64(e.GetIcmpCode()), int64(j.Outcome().Fate))
	for _, visit := range j.Visits {
		for _, step := range visit.Events {
			texts(visit.Node, step.GetPolicy(), step.GetRule(), step.GetKernelReason(), step.GetBackendPod())
			numbers(int64(visit.Hook), int64(step.GetReason()), int64(step.GetVerdict()), int64(step.GetCause()))
		}
	}
	return kind(b)
}

// row is a packet on the screen, and the identical ones that it stands for.
type row struct {
	*packet
	// place orders the rows. It is the number of the first of their packets.
	place int
	count uint64
	last  time.Time
	// smallest and largest are sizes of their IP packets.
	smallest, largest uint32
}

func single(p *packet) row {
	return row{packet: p, place: p.Number, count: 1, last: p.Time(), smallest: p.Size(), largest: p.Size()}
}

// folds counts finished journeys by kind.
type folds map[kind]row

// exampleLife is how long one packet stands for its fold, so that it can be read.
const exampleLife = time.Second

// add counts a journey. example is called only if the fold needs a new one.
func (f folds) add(k kind, at time.Time, size uint32, example func() *packet) {
	r, known := f[k]
	if !known {
		if len(f) >= keptPackets {
			delete(f, slices.MinFunc(slices.Collect(maps.Values(f)), func(a, b row) int { return a.last.Compare(b.last) }).kind)
		}
		f[k] = single(example())
		return
	}
	r.count++
	r.smallest, r.largest = min(r.smallest, size), max(r.largest, size)
	if at.After(r.last) {
		r.last = at
	}
	if at.Sub(r.Time()) >= exampleLife {
		r.packet = example()
	}
	f[k] = r
}

// remove takes back the count of a journey.
func (f folds) remove(k kind) {
	if r := f[k]; r.count > 1 {
		r.count--
		f[k] = r
	} else {
		delete(f, k)
	}
}

func (f folds) rows() []row {
	return slices.SortedFunc(maps.Values(f), func(a, b row) int { return cmp.Compare(a.place, b.place) })
}
