package event

import (
	"bytes"
	"cmp"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// ICMPError is what tells the cause of an ICMP or ICMPv6 error.
type ICMPError struct {
	// Family says whose numbers Type and Code are.
	Family     policy.Family
	Type, Code uint32
	// Quoted is the protocol of the packet that it is about, and FromTarget says that this packet's destination sent it.
	Quoted     policy.Protocol
	FromTarget bool
}

// ICMPErrorOf returns the ICMPError of an event whose packet is one.
func ICMPErrorOf(e *nodev1.Event) ICMPError {
	return ICMPError{
		Family: Family(e), Type: e.GetIcmpType(), Code: e.GetIcmpCode(),
		Quoted: policy.Protocol(e.GetQuotedProto() & 0xff), FromTarget: bytes.Equal(e.GetSaddr(), e.GetQuotedDaddr()),
	}
}

// icmpMeaning is what an error's type and code stand for.
type icmpMeaning struct {
	cause nodev1.EventCause
	name  string
}

const (
	rejected    = nodev1.EventCause_EVENT_CAUSE_REJECTED
	unreachable = nodev1.EventCause_EVENT_CAUSE_UNREACHABLE
	// anyCode stands for the codes of a type that have no row of their own.
	anyCode = 256
	noPort  = "port unreachable"
)

// icmpMeanings goes by type and code, and holds the errors of RFC 792 and RFC 1812.
var icmpMeanings = map[[2]uint32]icmpMeaning{
	{3, 0}:        {unreachable, "network unreachable"},
	{3, 1}:        {unreachable, "host unreachable"},
	{3, 2}:        {rejected, "protocol unreachable"},
	{3, 3}:        {rejected, noPort},
	{3, 4}:        {cause: nodev1.EventCause_EVENT_CAUSE_TOO_BIG},
	{3, 9}:        {rejected, "network prohibited"},
	{3, 10}:       {rejected, "host prohibited"},
	{3, 13}:       {rejected, "administratively prohibited"},
	{11, anyCode}: {cause: nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED},
	{12, anyCode}: {cause: nodev1.EventCause_EVENT_CAUSE_MALFORMED},
}

// icmpv6Meanings is the same for RFC 4443.
var icmpv6Meanings = map[[2]uint32]icmpMeaning{
	{1, 0}:       {unreachable, "no route"},
	{1, 1}:       {rejected, "administratively prohibited"},
	{1, 2}:       {unreachable, "beyond the scope of the source address"},
	{1, 3}:       {unreachable, "address unreachable"},
	{1, 4}:       {rejected, noPort},
	{1, 5}:       {rejected, "source address failed policy"},
	{1, 6}:       {rejected, "reject route"},
	{2, anyCode}: {cause: nodev1.EventCause_EVENT_CAUSE_TOO_BIG},
	{3, anyCode}: {cause: nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED},
	{4, 1}:       {rejected, "unrecognised next header"},
	{4, anyCode}: {cause: nodev1.EventCause_EVENT_CAUSE_MALFORMED},
}

func (e ICMPError) meaning() icmpMeaning {
	meanings := icmpMeanings
	if e.Family == policy.IPv6 {
		meanings = icmpv6Meanings
	}
	return cmp.Or(meanings[[2]uint32{e.Type, e.Code}], meanings[[2]uint32{e.Type, anyCode}], icmpMeaning{cause: unreachable})
}

// Cause says why the quoted packet was turned back.
func (e ICMPError) Cause() nodev1.EventCause {
	m := e.meaning()
	// Only UDP has this answer for a closed port. For the others it is a firewall's.
	if m.name == noPort && e.FromTarget && e.Quoted == policy.UDP {
		return nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING
	}
	return m.cause
}

// name says in a few words why a destination is unreachable.
func (e ICMPError) name() string {
	return cmp.Or(e.meaning().name, "code "+strconv.FormatUint(uint64(e.Code), 10))
}
