// Package visit holds what one packet did at one hook, in a form small enough
// to queue by the hundred thousand, and turns it into events.
package visit

import (
	"net/netip"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	catalog "github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace"
)

// MaxSteps is the most steps in a visit. The decoder compiles only while the
// programs agree.
const MaxSteps = 14

// Record is a visit with what decides who gets it.
type Record struct {
	Visit Visit
	// Traces has a bit for each slot whose filter matched.
	Traces uint32
	// HeaderID is the id in an IPv4 header, which is part of a captured packet's key.
	HeaderID uint16
	// Monotonic is the kernel's time of the visit.
	Monotonic uint64
}

// Visit is copied by value. All that it points to is shared and immutable.
type Visit struct {
	// ID counts up in the order of reading.
	ID uint64
	// Time is in Unix nanoseconds.
	Time int64
	// Src and Dst are nil for an end without a name.
	Src, Dst *trace.End
	// Service is what the flow's initiator dialled.
	Service string
	Path    *Path
	// Quote is nil unless the packet is an ICMP error.
	Quote *Quote
	// NAT is nil unless the hook translates the packet.
	NAT *NAT
	// Elapsed holds the nanoseconds from Time to each step.
	Elapsed [MaxSteps]uint32

	Saddr, Daddr, RealAddr bpf.Address

	Epoch, VpcID, TCPSeq, Length  uint32
	HandshakeMicros, IPID, Digest uint32
	Sport, Dport, RealPort        uint16
	EtherType, FragmentOffset     uint16
	Hook, Direction, RealKind     uint8
	Proto, TCPFlags               uint8
	ICMPType, ICMPCode            uint8
	// IsIP says that the addresses are set.
	IsIP, MoreFragments, PeerUnknown bool
}

// PacketAddr returns an address of a packet that is IP. The programs hold "::" as no address.
func PacketAddr(a bpf.Address) netip.Addr {
	if addr := a.Addr(); addr.IsValid() {
		return addr
	}
	return netip.IPv6Unspecified()
}

// Quote is what an ICMP error says about the packet that caused it.
type Quote struct {
	To                *trace.End
	Daddr             bpf.Address
	Sport, Dport, MTU uint16
	Proto             uint8
}

// NAT is what a Vpc's hook makes of a packet.
type NAT struct {
	// Backend is the Pod that the hook picked for the flow, if any.
	Backend *trace.End
	// The packet as it is beyond the hook.
	Saddr, Daddr [4]byte
	Sport, Dport uint16
}

// Steps selects among the steps of a visit.
type Steps uint8

const (
	// Ordinary steps are those reported without a trace.
	Ordinary Steps = iota
	// All steps are what a trace gets.
	All
)

// Count returns how many events the visit makes.
func (v *Visit) Count(steps Steps) int {
	if steps == All {
		return len(v.Path.steps)
	}
	return v.Path.ordinary
}

// Denied reports whether an ordinary step is a drop, an audit verdict, the failure
// of a flow, or the late connection that takes such a failure back.
func (v *Visit) Denied() bool { return v.Path.denied }

// Path is a sequence of steps. A flood takes few paths, so its visits share them.
type Path struct {
	steps    []Step
	ordinary int
	denied   bool
}

// Step is one step and what decided it.
type Step struct {
	Reason   uint32
	Verdict  nodev1.Verdict
	Cause    nodev1.EventCause
	Ordinary bool

	Policy, Rule, RuleName, RuleText, Note string
	// Drop is set for a drop by the kernel, whose path no other visit shares.
	Drop *KernelDrop
	// Lookup is set for a failed DNS lookup.
	Lookup *Lookup
}

// Lookup holds the fields that only the event of a failed DNS lookup has.
type Lookup struct{ Name, Type string }

// KernelDrop holds the fields that only the event of a kernel drop has.
type KernelDrop struct {
	Reason, Function, Interface string
	Where                       nodev1.Place
	Passage                     nodev1.Passage
	Count                       uint64
	MTU                         uint32
}

// NewPath keeps steps, which must not change afterwards.
func NewPath(steps []Step) *Path {
	p := &Path{steps: steps}
	for _, s := range steps {
		if s.Ordinary {
			p.ordinary++
			kind := catalog.LookupReason(s.Reason).Kind
			p.denied = p.denied || kind == catalog.Fail || kind == catalog.Connect || s.Verdict == nodev1.Verdict_VERDICT_DROP || s.Verdict == nodev1.Verdict_VERDICT_AUDIT
		}
	}
	return p
}

// Steps returns the steps, which the caller must not change.
func (p *Path) Steps() []Step { return p.steps }
