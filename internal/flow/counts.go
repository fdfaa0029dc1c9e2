package flow

import (
	"net/netip"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Counts says what became of some flows. [nodev1.FlowCounts] describes the fields.
type Counts struct {
	Opened, Connected, Refused, Unanswered, Reset uint64
	Denied, Revoked, KernelDropped, Audited       uint64
	Handshakes, HandshakeMicros                   uint64
	SentBytes, ReceivedBytes                      uint64
}

// CountsOf reads counts from their message.
func CountsOf(m *nodev1.FlowCounts) Counts {
	return Counts{
		Opened: m.GetOpened(), Connected: m.GetConnected(), Refused: m.GetRefused(), Unanswered: m.GetUnanswered(), Reset: m.GetResets(),
		Denied: m.GetDenied(), Revoked: m.GetRevoked(), KernelDropped: m.GetKernelDropped(), Audited: m.GetAudited(),
		Handshakes: m.GetHandshakes(), HandshakeMicros: m.GetHandshakeUs(),
		SentBytes: m.GetSentBytes(), ReceivedBytes: m.GetReceivedBytes(),
	}
}

// Message returns the counts as an agent sends them.
func (c *Counts) Message() *nodev1.FlowCounts {
	return &nodev1.FlowCounts{
		Opened: c.Opened, Connected: c.Connected, Refused: c.Refused, Unanswered: c.Unanswered, Resets: c.Reset,
		Denied: c.Denied, Revoked: c.Revoked, KernelDropped: c.KernelDropped, Audited: c.Audited,
		Handshakes: c.Handshakes, HandshakeUs: c.HandshakeMicros,
		SentBytes: c.SentBytes, ReceivedBytes: c.ReceivedBytes,
	}
}

// Add adds o to c.
func (c *Counts) Add(o Counts) {
	c.Opened += o.Opened
	c.Connected += o.Connected
	c.Refused += o.Refused
	c.Unanswered += o.Unanswered
	c.Reset += o.Reset
	c.Denied += o.Denied
	c.Revoked += o.Revoked
	c.KernelDropped += o.KernelDropped
	c.Audited += o.Audited
	c.Handshakes += o.Handshakes
	c.HandshakeMicros += o.HandshakeMicros
	c.SentBytes += o.SentBytes
	c.ReceivedBytes += o.ReceivedBytes
}

// Dropped counts the flows that policy or the kernel dropped.
func (c *Counts) Dropped() uint64 { return c.Denied + c.Revoked + c.KernelDropped }

// Failed counts the flows that were dropped, refused, unanswered or reset.
func (c *Counts) Failed() uint64 { return c.Dropped() + c.Refused + c.Unanswered + c.Reset }

// Bytes counts both directions.
func (c *Counts) Bytes() uint64 { return c.SentBytes + c.ReceivedBytes }

// Handshake returns the mean time of a TCP handshake, or zero if none was timed.
func (c *Counts) Handshake() time.Duration {
	return time.Duration(c.HandshakeMicros/max(c.Handshakes, 1)) * time.Microsecond
}

// EndOf returns an end of a flow that a node has counted.
func EndOf(e *nodev1.FlowEnd) End {
	addr, _ := netip.AddrFromSlice(e.GetAddress())
	return End{Pod: policy.PodName(e.GetPod()), Workload: policy.Workload(e.GetWorkload()), Name: e.GetName(), Addr: addr, Port: uint16(e.GetPort())}
}
