// Package kernel is the programs' side of events: the ring buffer, the slots of
// traces, the loss counters and the clock. It needs Linux.
package kernel
