package client

import (
	"context"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// Capture says which bytes of its packets a trace gets.
type Capture int

// The zero Capture gets none.
const (
	// Headers end with the transport header.
	Headers Capture = iota + 1
	// Payloads are whole packets. They take an agent that allows them, and a right of their own.
	Payloads
)

// captureReceiver reads a capture as a trace, and keeps the latest batch's packets.
type captureReceiver struct {
	stream  receiver[*nodev1.CaptureBatch]
	packets []*nodev1.Packet
}

func (r *captureReceiver) Recv() (*nodev1.EventBatch, error) {
	batch, err := r.stream.Recv()
	r.packets = batch.GetPackets()
	return batch.GetBatch(), err
}

func (s session) capture(ctx context.Context, trace *nodev1.TraceRequest, what Capture) (_ receiver[*nodev1.EventBatch], err error) {
	request := &nodev1.CaptureRequest{Trace: trace, Payloads: what == Payloads}
	if request.Payloads && s.payloadToken != nil {
		if request.PayloadToken, err = s.payloadToken(ctx); err != nil {
			return nil, err
		}
	}
	stream, err := s.Capture(ctx, request)
	return &captureReceiver{stream: stream}, err
}
