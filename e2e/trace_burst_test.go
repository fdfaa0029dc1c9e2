//go:build linux

package e2e

import "testing"

// The ring buffer and the trace's queue hold the burst between them.
func TestTracedBurstArrivesWhole(t *testing.T) {
	if got := newFlood(t).juneauTrace(burstPackets).whole; got != burstPackets {
		t.Errorf("%d of %d packets were reported whole", got, burstPackets)
	}
}
