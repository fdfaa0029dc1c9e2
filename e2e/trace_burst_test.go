//go:build linux

package e2e

import "testing"

// The trace's queue holds the whole burst, so the client may be as slow as it
// likes. The agent need only fill that queue, which is far less work than sending.
func TestTracedBurstArrivesWhole(t *testing.T) {
	if got := newFlood(t).juneauTrace(burstPackets).whole; got != burstPackets {
		t.Errorf("%d of %d packets were reported whole", got, burstPackets)
	}
}
