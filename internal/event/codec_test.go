package event

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// fill gives every field, however new, a value of its own.
func fill[M proto.Message](message M) M {
	m := message.ProtoReflect()
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		n := field.Number()
		if field.IsList() {
			list := m.Mutable(field).List()
			fill(list.AppendMutable().Message().Interface())
			list.AppendMutable()
			fill(list.AppendMutable().Message().Interface())
			continue
		}
		m.Set(field, protoreflect.ValueOf(map[protoreflect.Kind]any{
			protoreflect.BoolKind: true, protoreflect.EnumKind: protoreflect.EnumNumber(-n), protoreflect.Int64Kind: -int64(n),
			protoreflect.Uint32Kind: uint32(n) << (n % 28), protoreflect.Uint64Kind: uint64(n) << 50,
			protoreflect.StringKind: strings.Repeat("é", int(n)), protoreflect.BytesKind: []byte{10, 0, 0, byte(n)},
		}[field.Kind()]))
	}
	return message
}

func TestEveryFieldIsWrittenAndReadAsProtobufDoes(t *testing.T) {
	batch := fill(new(nodev1.EventBatch))
	want, err := proto.Marshal(batch)
	if got := appendBatch(nil, batch); err != nil || !bytes.Equal(got, want) {
		t.Errorf("wrote %x, want %x (%v)", got, want, err)
	}
	if got := new(nodev1.EventBatch); !readBatch(want, got) || !proto.Equal(got, batch) {
		t.Errorf("read %v, want %v", got, batch)
	}
}

func TestWritingAllocatesNothing(t *testing.T) {
	batch := fill(new(nodev1.EventBatch))
	var b []byte
	if n := testing.AllocsPerRun(100, func() { b = appendBatch(b[:0], batch) }); n != 0 {
		t.Errorf("%v allocations per batch", n)
	}
}

func FuzzReadingAgreesWithProtobuf(f *testing.F) {
	whole := appendBatch(nil, fill(new(nodev1.EventBatch)))
	f.Add(whole)
	f.Add(whole[:len(whole)/2])
	for _, event := range []string{"", "\x08", "\xf8\x07\x01", "\xb2\x01\x01\xff", "\x52\x09", "\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"} {
		f.Add(protowire.AppendString([]byte{eventsTag}, event))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, want nodev1.EventBatch
		err := Codec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:len(data)/2]), mem.SliceBuffer(data[len(data)/2:])}, &got)
		if wantErr := proto.Unmarshal(data, &want); (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(&got, &want) {
			t.Errorf("read %v (%v), want %v (%v)", &got, err, &want, wantErr)
		}
	})
}
