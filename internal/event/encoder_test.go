package event_test

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
)

func TestEncoderNoticesAChangeOfAnyField(t *testing.T) {
	var encoder event.Encoder
	check := func(node string, e *nodev1.Event) {
		t.Helper()
		if got, want := encoder.AppendEvent(nil, node, e), event.AppendEvent(nil, node, e); string(got) != string(want) {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	tcp, icmp, arp := deniedSYN(), deniedSYN(), deniedSYN()
	icmp.Proto, arp.Saddr = 1, nil
	for _, base := range []*nodev1.Event{tcp, icmp, arp} {
		fields := base.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			changed := proto.CloneOf(base)
			if m, field := changed.ProtoReflect(), fields.Get(i); m.Has(field) {
				m.Clear(field)
			} else {
				m.Set(field, map[protoreflect.Kind]protoreflect.Value{
					protoreflect.BoolKind: protoreflect.ValueOf(true), protoreflect.EnumKind: protoreflect.ValueOfEnum(2),
					protoreflect.Uint32Kind: protoreflect.ValueOfUint32(8), protoreflect.Uint64Kind: protoreflect.ValueOfUint64(8),
					protoreflect.Int64Kind:  protoreflect.ValueOfInt64(8),
					protoreflect.StringKind: protoreflect.ValueOf("x"), protoreflect.BytesKind: protoreflect.ValueOf([]byte{1, 2, 3, 4}),
				}[field.Kind()])
			}
			check("a", base)
			check("a", changed)
			check("b", changed)
		}
	}
	for _, at := range []int64{-1, 0, 1, 999_999_999, 1_000_000_000, 1_000_000_020} {
		check("a", &nodev1.Event{Time: at})
	}
}
