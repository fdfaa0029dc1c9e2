package event

import (
	"fmt"
	"net/netip"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// NAT says what the node's NAT did to an event's flow, without a full stop. It is
// empty if the flow was judged by the addresses in its packets.
func NAT(e *nodev1.Event) string {
	f, seen := flow.Of(e), flow.AsSeen(e).From.Addr
	switch kind := e.GetRealKind(); {
	case kind == nodev1.RealKind_REAL_KIND_MASQUERADED && seen.Is6() && seen.IsLinkLocalUnicast():
		return seen.String() + " is a link-local address of " + f.From.Addr.String()
	case kind == nodev1.RealKind_REAL_KIND_MASQUERADED:
		return "the node masqueraded " + f.From.Addr.String() + " as " + seen.String()
	case kind == nodev1.RealKind_REAL_KIND_OUTSIDE:
		return "the flow's route leads through a NATGateway"
	case !f.Query(policy.Egress).Translated():
		return ""
	case kind == nodev1.RealKind_REAL_KIND_VPC_BACKEND, flow.Translated(e):
		return "the node picked backend " + backend(e)
	}
	return "kube-proxy picked backend " + f.Backend.String()
}

// Details says what a step of the kind [Translate] found or changed, in a line or two that are safe for a terminal.
func Details(e *nodev1.Event) []string {
	if details := ReasonOf(e).details; details != nil {
		return details(e)
	}
	return nil
}

// Changes has a line for each end of an event's packet that its hook translated, as in
// "destination 10.96.0.10:80 became 10.0.2.7:8080".
func Changes(e *nodev1.Event) []string { return Differences(beforeAndAfter(e)) }

// Differences is [Changes] for any two sightings of a packet.
func Differences(before, after flow.Flow) []string {
	return slices.Concat(change("destination", before.To, after.To), change("source", before.From, after.From))
}

func change(end string, was, is flow.End) []string {
	if was.AddrPort() == is.AddrPort() {
		return nil
	}
	return []string{end + " " + was.Socket() + " became " + is.Socket()}
}

func beforeAndAfter(e *nodev1.Event) (before, after flow.Flow) {
	inPod, beyond := flow.OfPacket(e).WithoutIdentifier(), flow.BeyondHook(e).WithoutIdentifier()
	if e.GetHook() == nodev1.Hook_HOOK_POD_INGRESS {
		return beyond, inPod
	}
	return inPod, beyond
}

func destinationChange(e *nodev1.Event) []string {
	before, after := beforeAndAfter(e)
	return change("destination", before.To, after.To)
}

func sourceChange(e *nodev1.Event) []string {
	before, after := beforeAndAfter(e)
	return change("source", before.From, after.From)
}

func portAllocated(e *nodev1.Event) []string {
	return []string{fmt.Sprintf("port %d, since %d is taken", e.GetNatSport(), e.GetSport())}
}

func serviceHit(e *nodev1.Event) []string { return []string{text.Safe(dialledService(e))} }

func backendSelected(e *nodev1.Event) []string { return []string{backend(e)} }

// backend names the one that an event's hook picked, as in "shop/db at 10.0.2.7:5432".
func backend(e *nodev1.Event) string {
	addr, _ := netip.AddrFromSlice(e.GetRealAddr())
	at := flow.End{Addr: addr, Port: uint16(e.GetRealPort() & 0xffff)}.Socket()
	if e.GetBackendPod() == "" {
		return at
	}
	return text.Safe(e.GetBackendPod()) + " at " + at
}
