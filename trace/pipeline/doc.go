// Package pipeline carries events from the kernel to an agent's gRPC streams:
//
//	ring buffer → batches → names → history, and a bounded queue per reader → stream
//
// A slow reader slows neither packets nor other readers, and whatever a stage
// loses is counted in the stream. Nothing is allocated per event, except for
// the kernel's own drops, which come summed through a second ring. It needs Linux.
package pipeline
