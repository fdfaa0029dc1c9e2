package flow

import (
	"net/netip"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Translated reports whether an event's hook changed the packet's addresses or ports.
func Translated(e *nodev1.Event) bool { return len(e.GetNatSaddr()) > 0 }

// BeyondHook is [OfPacket] as the packet is on the network's side of its hook. That differs only
// where the hook translates it, and the packet may then be in Vpc default.
func BeyondHook(e *nodev1.Event) Flow {
	f := OfPacket(e)
	if !Translated(e) {
		return f
	}
	f.From.Addr, _ = netip.AddrFromSlice(e.GetNatSaddr())
	f.To.Addr, _ = netip.AddrFromSlice(e.GetNatDaddr())
	f.From.Port, f.To.Port = uint16(e.GetNatSport()&0xffff), uint16(e.GetNatDport()&0xffff)
	if kind := e.GetRealKind(); kind == nodev1.RealKind_REAL_KIND_BACKEND || kind == nodev1.RealKind_REAL_KIND_OUTSIDE {
		f.Vpc = policy.DefaultVpcID
	}
	return f
}
