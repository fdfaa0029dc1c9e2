package recording

import (
	"bytes"
	"fmt"
	"io"
	"sort"

	"google.golang.org/protobuf/proto"

	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/event"
)

const (
	// maxTape bounds the memory of a Player. An entry counts entryCost besides its bytes.
	maxTape   = 1 << 30
	entryCost = 128
)

// tape is a recording in memory. It never changes.
type tape struct {
	header     *recordpb.Header
	start, end int64
	// flaw says why the tape ends early.
	flaw      error
	snapshots map[series][]entry
	// streams holds the ordinary events at 0, and then each trace.
	streams map[uint32][]entry
}

// entry is a record that is kept encoded, in a fraction of the memory.
type entry struct {
	time int64
	raw  []byte
}

// decode returns a record that the caller owns.
func (e entry) decode() *recordpb.Record {
	record := &recordpb.Record{}
	_ = proto.Unmarshal(e.raw, record) // The Reader has decoded these bytes before.
	event.AddCauses(record.GetEvents().GetBatch().GetEvents()...)
	return record
}

func load(in io.Reader, budget int) (*tape, error) {
	r, err := NewReader(in)
	if err != nil {
		return nil, err
	}
	t := &tape{header: r.Header, start: r.start, snapshots: map[series][]entry{}, streams: map[uint32][]entry{}}
	size := 0
	for record := range r.Records() {
		if size += r.raw.Len() + entryCost; size > budget {
			t.end, t.flaw = record.GetTime(), fmt.Errorf("%w: only its first %d MiB are loaded", ErrCut, budget>>20)
			return t, nil
		}
		e := entry{record.GetTime(), bytes.Clone(r.raw.Bytes())}
		if events := record.GetEvents(); events != nil {
			t.streams[events.GetTrace()] = append(t.streams[events.GetTrace()], e)
		} else if s := seriesOf(record); s.kind != "" {
			t.snapshots[s] = append(t.snapshots[s], e)
		}
	}
	t.end, t.flaw = r.last, r.Err()
	return t, nil
}

// snapshot returns the snapshot in force at a time, or nil if there is none. The
// first one also stands for the moments that it took to arrive.
func (t *tape) snapshot(s series, time int64) *recordpb.Record {
	entries := t.snapshots[s]
	if len(entries) == 0 {
		return nil
	}
	return entries[max(upTo(entries, time)-1, 0)].decode()
}

// upTo counts the entries that were written by a time.
func upTo(entries []entry, time int64) int {
	return sort.Search(len(entries), func(i int) bool { return entries[i].time > time })
}
