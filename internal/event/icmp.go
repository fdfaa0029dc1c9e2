package event

import (
	"bytes"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// ICMPError is what tells the cause of an ICMP error.
type ICMPError struct {
	Type, Code uint32
	// Quoted is the protocol of the packet that it is about, and FromTarget says that this packet's destination sent it.
	Quoted     policy.Protocol
	FromTarget bool
}

// ICMPErrorOf returns the ICMPError of an event whose packet is one.
func ICMPErrorOf(e *nodev1.Event) ICMPError {
	return ICMPError{
		Type: e.GetIcmpType(), Code: e.GetIcmpCode(),
		Quoted: policy.Protocol(e.GetQuotedProto() & 0xff), FromTarget: bytes.Equal(e.GetSaddr(), e.GetQuotedDaddr()),
	}
}

// Cause says why the quoted packet was turned back.
func (e ICMPError) Cause() nodev1.EventCause {
	const (
		timeExceeded, badParameter = 11, 12
		// The codes of "destination unreachable".
		noProtocol, noPort, tooBig                = 2, 3, 4
		netProhibited, hostProhibited, prohibited = 9, 10, 13
	)
	switch {
	case e.Type == timeExceeded:
		return nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED
	case e.Type == badParameter:
		return nodev1.EventCause_EVENT_CAUSE_MALFORMED
	// Only UDP has this answer for a closed port. For the others it is a firewall's.
	case e.Code == noPort && e.FromTarget && e.Quoted == policy.UDP:
		return nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING
	}
	switch e.Code {
	case tooBig:
		return nodev1.EventCause_EVENT_CAUSE_TOO_BIG
	case noProtocol, noPort, netProhibited, hostProhibited, prohibited:
		return nodev1.EventCause_EVENT_CAUSE_REJECTED
	}
	return nodev1.EventCause_EVENT_CAUSE_UNREACHABLE
}
