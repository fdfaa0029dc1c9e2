//go:build linux

package pipeline

import (
	"net/netip"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// A new Pod's first packets may reach a node before the news of the Pod does. Their
// visits get its name afterwards: in the history, and as they leave each reader's queue.

const (
	// holdTime is how long an event waits for its sender's name before it goes to a live reader without.
	holdTime = 3 * time.Second
	// holdPoll is how often a stream looks at the events that it holds.
	holdPoll = 50 * time.Millisecond
	// maxHeld bounds those events. Any more go out at once.
	maxHeld = 1024
	// amendDepth is how far back the history is searched for the visits of a new Pod.
	amendDepth = 2 * time.Minute
)

// side is one end of a visit.
type side struct {
	end  **trace.End
	addr netip.Addr
	// unsure is set if the end has no Pod, or the programs knew of none at its address.
	unsure bool
	// spoke is set if a packet is known to have come from the address.
	spoke bool
}

func sidesOf(v *visit.Visit) [2]side {
	reply := nodev1.Direction(v.Direction) == nodev1.Direction_DIRECTION_REPLY
	sideOf := func(end **trace.End, addr bpf.Address, peerAt nodev1.Hook, initiator bool) side {
		if initiator && nodev1.RealKind(v.RealKind) == nodev1.RealKind_REAL_KIND_MASQUERADED {
			addr = v.RealAddr
		}
		unsure := *end == nil || (*end).Pod == "" || v.PeerUnknown && nodev1.Hook(v.Hook) == peerAt
		return side{end, addr.Addr(), unsure && v.IsIP, initiator || reply}
	}
	return [2]side{sideOf(&v.Src, v.Saddr, nodev1.Hook_HOOK_POD_INGRESS, !reply), sideOf(&v.Dst, v.Daddr, nodev1.Hook_HOOK_POD_EGRESS, reply)}
}

// nameLate names the ends of a visit that the node has learned of since.
func nameLate(ends Ends, v *visit.Visit) {
	for _, s := range sidesOf(v) {
		if !s.unsure {
			continue
		}
		if end := ends.Arrived(v.VpcID, s.addr, time.Unix(0, v.Time), s.spoke); end != nil {
			*s.end = end
		}
	}
}

// awaitsName reports whether a visit should still wait for its sender's name.
func awaitsName(ends Ends, v *visit.Visit, now time.Time) bool {
	return now.UnixNano()-v.Time < int64(holdTime) && lacksName(ends, v)
}

// lacksName reports whether a visit's flow may have been opened by a Pod that the node has yet to learn of.
func lacksName(ends Ends, v *visit.Visit) bool {
	for _, s := range sidesOf(v) {
		if s.unsure && s.spoke && ends.Awaits(v.VpcID, s.addr) && ends.Arrived(v.VpcID, s.addr, time.Unix(0, v.Time), true) == nil {
			return true
		}
	}
	return false
}

// amendHistory makes late names last, since Ends knows of an arrival only for a while.
func (p *Pipeline) amendHistory(now time.Time) {
	// More than one tick, for the visits that were being published during the last.
	if now.Sub(p.ends.LastArrival()) < 3*tick {
		p.hub.Amend(now.Add(-amendDepth).UnixNano(), func(v *visit.Visit) { nameLate(p.ends, v) })
	}
}
