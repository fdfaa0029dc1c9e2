// Package trace is about events: the steps that the programs report of a packet.
//
// It holds their vocabulary ([Reason], [HookName] and its kin) and their printed
// form ([AppendEvent]), on every platform. Package pipeline carries them from the
// kernel to gRPC streams.
//
// The numbers of reasons and the printed form are stable. The Go names may change
// in any release.
package trace
