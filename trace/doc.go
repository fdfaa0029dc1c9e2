// Package trace names what is in events: the steps that the programs report of a
// packet. See [Reason], [HookName] and the other Name functions. It builds on every platform; package
// pipeline carries events from the kernel to gRPC streams.
package trace
