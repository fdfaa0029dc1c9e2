//go:build linux

package store

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

const (
	minute = int64(time.Minute)
	hour   = int64(time.Hour)
)

// kind says which message a record holds. Its numbers are stored.
type kind int64

const (
	eventKind kind = 1 + iota
	flowKind
	editKind
	objectKind
	// A span is stored as a Coverage without its since.
	spanKind
)

// row is a record in its stored form. Its message is split by field into the part that
// it shares with the rest of its series, and its own.
type row struct {
	sequence    uint64
	kind        kind
	time        int64
	shared, own []byte
}

// ownFields are the fields in which the events or flows of one series differ.
var ownFields = map[kind][]protowire.Number{
	eventKind: fieldNumbers(&nodev1.Event{}, "time", "last_time", "count", "epoch", "visit",
		"sport", "quoted_sport", "ip_id", "digest", "tcp_seq", "length", "handshake_ns"),
	flowKind: fieldNumbers(&nodev1.Flow{}, "counts", "last_connected"),
}

func fieldNumbers(m proto.Message, names ...protoreflect.Name) (numbers []protowire.Number) {
	for _, name := range names {
		numbers = append(numbers, m.ProtoReflect().Descriptor().Fields().ByName(name).Number())
	}
	return numbers
}

func encode(r history.Record) (row, error) {
	var message proto.Message
	w := row{time: r.Time, shared: []byte{}, own: []byte{}}
	switch {
	case r.Time < 0:
		return w, errors.New("a record's time is before 1970")
	case r.Event != nil:
		w.kind, message = eventKind, r.Event
	case r.Flow != nil:
		w.kind, message = flowKind, r.Flow
	case r.Edit != nil:
		w.kind, message = editKind, r.Edit
	case r.Object != nil:
		w.kind, message = objectKind, r.Object
	case r.Span != nil:
		w.kind, message = spanKind, &nodev1.Coverage{Until: r.Span.Until, Gaps: r.Span.Gaps}
	default:
		return w, errors.New("a record is empty")
	}
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return w, fmt.Errorf("encode a record: %w", err)
	}
	for len(data) > 0 {
		number, _, length := protowire.ConsumeField(data)
		if length < 0 {
			return w, fmt.Errorf("encode a record: %w", protowire.ParseError(length))
		}
		if w.kind == editKind || w.kind == spanKind || slices.Contains(ownFields[w.kind], number) {
			w.own = append(w.own, data[:length]...)
		} else {
			w.shared = append(w.shared, data[:length]...)
		}
		data = data[length:]
	}
	return w, nil
}

// decode returns the record of a row, or an error that is damage.
func (w row) decode() (history.Record, error) {
	shared, err := w.decodeShared()
	if err != nil {
		return history.Record{}, err
	}
	return w.decodeOnto(shared)
}

func (w row) decodeShared() (message proto.Message, err error) {
	switch w.kind {
	case eventKind:
		message = &nodev1.Event{}
	case flowKind:
		message = &nodev1.Flow{}
	case editKind:
		message = &nodev1.Edit{}
	case objectKind:
		message = &nodev1.Object{}
	case spanKind:
		message = &nodev1.Coverage{}
	default:
		return nil, damage(fmt.Errorf("a record is of kind %d", w.kind))
	}
	if err := proto.Unmarshal(w.shared, message); err != nil {
		return nil, damage(err)
	}
	return message, nil
}

// decodeOnto adds the row's own fields to the shared ones, and returns the record of that message.
func (w row) decodeOnto(message proto.Message) (history.Record, error) {
	r := history.Record{Sequence: w.sequence, Time: w.time}
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(w.own, message); err != nil {
		return r, damage(err)
	}
	switch m := message.(type) {
	case *nodev1.Event:
		r.Event = m
	case *nodev1.Flow:
		r.Flow = m
	case *nodev1.Edit:
		r.Edit = m
	case *nodev1.Object:
		r.Object = m
	case *nodev1.Coverage:
		r.Span = &history.Span{Until: m.GetUntil(), Gaps: m.GetGaps()}
	}
	return r, nil
}

// appendDraft appends a row's kind, time and length as varints, and then its message.
func appendDraft(b []byte, w row) []byte {
	b = protowire.AppendVarint(protowire.AppendVarint(b, uint64(w.kind)), uint64(w.time))
	b = protowire.AppendVarint(b, uint64(len(w.shared)+len(w.own)))
	return append(append(b, w.shared...), w.own...)
}

func decodeDrafts(b []byte) (records []history.Record, err error) {
	for len(b) > 0 {
		var head [3]uint64
		for i := range head {
			value, n := protowire.ConsumeVarint(b)
			if n < 0 {
				return nil, damage(protowire.ParseError(n))
			}
			head[i], b = value, b[n:]
		}
		if head[2] > uint64(len(b)) || int64(head[1]) < 0 {
			return nil, errDamaged
		}
		r, err := row{kind: kind(head[0]), time: int64(head[1]), shared: b[:head[2]]}.decode()
		if err != nil {
			return nil, err
		}
		records, b = append(records, r), b[head[2]:]
	}
	return records, nil
}

// nameColumns are the filters' columns that hold what namesOf returns.
var nameColumns = []string{"src_pod", "dst_pod", "src_workload", "dst_workload", "src_name", "dst_name", "service"}

// namesOf returns the names under which a record is found.
func namesOf(r history.Record) (names []string) {
	switch e, f := r.Event, r.Flow; {
	case e != nil:
		names = []string{e.GetSrcPod(), e.GetDstPod(), e.GetSrcWorkload(), e.GetDstWorkload(), e.GetSrcName(), e.GetDstName(), e.GetService()}
	case f != nil:
		names = []string{f.GetService()}
		for _, end := range append([]*nodev1.FlowEnd{f.GetSrc(), f.GetDst()}, f.GetBackends()...) {
			names = append(names, end.GetPod(), end.GetWorkload(), end.GetName())
		}
	case r.Object != nil:
		names = []string{history.ObjectName(r.Object)}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// ownerOf also counts a Pod's object as its own, or Pods that come and go could fill the store with them.
func ownerOf(r history.Record) string {
	if r.Object.GetNamespace() == "" {
		return r.Owner()
	}
	return cmp.Or(r.Object.GetPod().GetWorkload(), history.ObjectName(r.Object))
}

// endOf returns the first moment of which a record tells nothing.
func endOf(r history.Record) int64 {
	switch {
	case r.Flow != nil:
		return r.Time + minute
	case r.Object != nil:
		return r.Time + int64(history.ObjectPeriod)
	}
	return max(r.Time, r.Event.GetLastTime()) + 1
}

func checksum[T string | []byte](data T) int32 { return int32(crc32.ChecksumIEEE([]byte(data))) }
