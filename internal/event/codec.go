package event

import (
	"slices"
	"sync"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// Codec returns a gRPC codec that is quick with batches of events, and leaves
// other messages to gRPC's own. The protobuf runtime walks a message twice to
// write it and allocates every string that it reads, though in a flood nearly all
// of those repeat. The bytes are ordinary protobuf, so either end works without it.
//
// The events of a batch that it has read share their addresses, which must not be
// written to.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	batch, ok := v.(*nodev1.EventBatch)
	if !ok {
		return c.CodecV2.Marshal(v)
	}
	buf := buffers.Get(0)
	*buf = appendBatch(*buf, batch)
	return mem.BufferSlice{mem.NewBuffer(buf, &buffers)}, nil
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	if batch, ok := v.(*nodev1.EventBatch); ok {
		buf := data.MaterializeToBuffer(&buffers)
		defer buf.Free()
		if readBatch(buf.ReadOnlyData(), batch) {
			return nil
		}
	}
	return c.CodecV2.Unmarshal(data, v)
}

// pool stands in for gRPC's, which clears a mebibyte for each batch over 32 KiB.
type pool struct{ free sync.Pool }

var buffers pool

func (p *pool) Get(length int) *[]byte {
	const smallest = 4 << 10 // gRPC does not give back much smaller ones.
	buf, ok := p.free.Get().(*[]byte)
	if !ok {
		buf = new([]byte)
	}
	*buf = slices.Grow((*buf)[:0], max(length, smallest))[:length]
	return buf
}

func (p *pool) Put(buf *[]byte) { p.free.Put(buf) }
