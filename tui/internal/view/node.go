package view

import (
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// Node is what the console last heard of a node.
type Node struct {
	Name string
	// Status is the latest answer and Previous the one before it, to take rates
	// from. Either may be nil.
	Status, Previous *nodev1.StatusResponse
	// Seen is when Status came.
	Seen time.Time
	// Err says why the node is away. Status is then stale.
	Err error
}

// Rate returns how fast a counter of the node's endpoints grows, per second.
// Endpoints that came or went between the two answers do not disturb it.
func (n Node) Rate(counter func(*nodev1.Endpoint) uint64) float64 {
	elapsed := time.Duration(n.Status.GetTime() - n.Previous.GetTime())
	if n.Err != nil || n.Previous == nil || elapsed <= 0 {
		return 0
	}
	before := make(map[uint32]uint64, len(n.Previous.GetEndpoints()))
	for _, e := range n.Previous.GetEndpoints() {
		before[e.GetId()] = counter(e)
	}
	var grown uint64
	for _, e := range n.Status.GetEndpoints() {
		if was, ok := before[e.GetId()]; ok {
			grown += max(counter(e), was) - was
		}
	}
	return float64(grown) / elapsed.Seconds()
}
