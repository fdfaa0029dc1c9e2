package view

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Flow is what one view hands another: a flow, in which whatever is left out
// matches anything, and where it was judged, if the view knows.
type Flow struct {
	flow.Flow
	At Place
}

// Place is a Pod's hook at one time.
type Place struct {
	Node  string
	Pod   policy.PodName
	Epoch uint32
}

// EventFlow returns the flow of an event's packet, be that a request or a reply.
func EventFlow(e *nodev1.Event) Flow { return Flow{Flow: flow.Of(e).WithoutIdentifier()} }

// PodFlow returns a Flow that matches all traffic of a Pod, and false for no Pod.
func PodFlow(pod string) (Flow, bool) {
	return Flow{Flow: flow.Flow{From: flow.End{Pod: policy.PodName(pod)}, Protocol: policy.AnyProtocol}}, pod != ""
}
