package recording

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
)

// FuzzOpen tries the input as a file, and as the content of one.
func FuzzOpen(f *testing.F) {
	data, _ := file(header(), eventAt(1, "gone"))
	f.Add(data)
	r := must(NewReader(bytes.NewReader(version1())))
	first := append(binary.AppendUvarint(nil, uint64(r.raw.Len())), r.raw.Bytes()...)
	seen := map[kind]bool{}
	for record := range r.Records() {
		if kind := seriesOf(record).kind; !seen[kind] {
			seen[kind] = true
			f.Add(slices.Concat(first, binary.AppendUvarint(nil, uint64(r.raw.Len())), r.raw.Bytes()))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, data := range [][]byte{input, stored(input)} {
			whole, half := readAll(t, data), readAll(t, data[:len(data)/2])
			if len(half) > len(whole) || !slices.EqualFunc(half, whole[:len(half)], func(a, b *recordpb.Record) bool { return proto.Equal(a, b) }) {
				t.Fatalf("half of the file holds %v, and all of it %v", half, whole)
			}
			play(t, data)
		}
	})
}

// readAll checks that records come in order, and that a failure has a known cause.
func readAll(t *testing.T, data []byte) (records []*recordpb.Record) {
	r, err := NewReader(bytes.NewReader(data))
	if err == nil {
		last := r.start
		for record := range r.Records() {
			if record.GetTime() < last {
				t.Fatalf("a record of time %d follows one of %d", record.GetTime(), last)
			}
			last, records = record.GetTime(), append(records, record)
		}
		err = r.Err()
	}
	if err != nil && !slices.ContainsFunc([]error{ErrForeign, ErrNewer, ErrCut, ErrDamaged}, func(cause error) bool { return errors.Is(err, cause) }) {
		t.Fatalf("%q has none of the known causes", err)
	}
	return records
}

// play asks what the console would. Any answer will do, but a panic will not.
func play(t *testing.T, data []byte) {
	ctx := t.Context()
	p, err := Open(ctx, bytes.NewReader(data))
	if err != nil {
		return
	}
	if p.Seek(p.Length()); p.Position() < 0 {
		t.Fatalf("the length is %v", p.Length())
	}
	if got := len(p.Status(ctx)); got != len(p.Nodes()) {
		t.Fatalf("%d answers from %d nodes", got, len(p.Nodes()))
	}
	p.History(ctx, client.EventQuery{Filters: []string{"epoch=current"}})
	p.Epochs(ctx)
	p.RuleHits(ctx)
	if model, err := p.Model(ctx); err == nil {
		model.Check()
	}
	for s := range p.tape.snapshots {
		_, _ = answerDump(s.node, p.tape.snapshot(s, 0).GetDump().GetParts(), &nodev1.DumpMapRequest{Filters: []string{"word"}})
	}
}

// stored is compressed for a fuzzer's pace: one Zstandard frame of one raw block.
func stored(content []byte) []byte {
	block := binary.LittleEndian.AppendUint32(nil, uint32(len(content))<<3|1)[:3]
	return slices.Concat([]byte(magic+"\x00\x01\x28\xb5\x2f\xfd\x00\x38"), block, content)
}
