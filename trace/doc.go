// Package trace is about events: the steps that the programs report of a packet.
//
// It holds their vocabulary ([Reason], [HookName] and its kin) and their printed
// form ([AppendEvent]), on every platform. Package pipeline carries them from the
// kernel to gRPC streams.
package trace
