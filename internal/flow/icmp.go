package flow

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// IsICMPError reports whether an event's packet is an ICMP error. Such a packet
// belongs to the flow of the packet that it quotes, which the event does not hold.
func IsICMPError(e *nodev1.Event) bool {
	const unreachable, timeExceeded, badParameter = 3, 11, 12
	t := e.GetIcmpType()
	return e.GetProto() == uint32(policy.ICMP) && e.GetFragmentOffset() == 0 && (t == unreachable || t == timeExceeded || t == badParameter)
}
