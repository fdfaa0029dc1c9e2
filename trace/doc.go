// Package trace is about events: the steps that the programs report of a packet.
//
// Every platform gets their vocabulary ([Reason], [HookName] and its kin), their
// printed form ([AppendEvent]) and their filter columns. On Linux, the agent's
// Pipeline carries them from the kernel's ring buffer to gRPC streams.
package trace
