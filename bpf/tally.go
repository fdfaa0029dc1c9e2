package bpf

import (
	"fmt"
	"time"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// The rows that say who talks to whom, generated from tally_row.h, which documents them.
type (
	// TallyKey names the flows between a Pod and one peer, on one port.
	TallyKey = datapathTallyKey
	// Tally counts them.
	Tally = datapathTally
)

// The indexes of Tally.Flows.
const (
	FlowsOpened        = datapathFactFACT_OPENED
	FlowsConnected     = datapathFactFACT_CONNECTED
	FlowsRefused       = datapathFactFACT_REFUSED
	FlowsUnanswered    = datapathFactFACT_UNANSWERED
	FlowsReset         = datapathFactFACT_RESET
	FlowsRevoked       = datapathFactFACT_REVOKED
	FlowsAudited       = datapathFactFACT_AUDITED
	FlowsDenied        = datapathFactFACT_DENIED
	FlowsKernelDropped = datapathFactFACT_KERNEL_DROPPED
)

// MayBeUncounted reports whether an entry may hold something that ct_tally has not counted.
// Only a failure changes a pair without adding bytes to one of its entries.
func MayBeUncounted(entry *CtEntry) bool {
	failed := entry.Revoked != 0 || entry.Audited != 0 ||
		entry.Outcome == datapathOutcomeOUTCOME_UNANSWERED || entry.Outcome == datapathOutcomeOUTCOME_REFUSED
	// Tallied has the counted bytes in its low bits.
	return uint32(entry.Bytes) != uint32(entry.Tallied) || failed && entry.Direction == datapathFlowDirectionFLOW_REQUEST
}

// tallyGrace is far longer than a program runs, so that none still adds to a row that is taken.
const tallyGrace = 5 * time.Millisecond

// TakeTallies removes and returns the rows that have been counted since the last call.
// Calls must not overlap. With an error, it returns the rows that it had removed.
func (d *Datapath) TakeTallies() (map[TallyKey]Tally, error) {
	var round datapathTallyRound
	if err := d.TallyRound.Lookup(uint32(0), &round); err != nil {
		return nil, fmt.Errorf("read _tally_round: %w", err)
	}
	if round.Rows == 0 {
		return nil, nil
	}
	next := datapathTallyRound{Generation: round.Generation + 1}
	if err := d.TallyRound.Put(uint32(0), &next); err != nil {
		return nil, fmt.Errorf("write _tally_round: %w", err)
	}
	time.Sleep(tallyGrace)

	found, taken := map[TallyKey]Tally{}, map[TallyKey]Tally{}
	if err := bpfmap.Each(d.Tallies, func(key *TallyKey, row *Tally) {
		if key.Generation != next.Generation {
			found[*key] = *row
		}
	}); err != nil {
		return nil, fmt.Errorf("read _tallies: %w", err)
	}
	for key, row := range found {
		if err := d.Tallies.Delete(&key); err != nil {
			return taken, fmt.Errorf("delete from _tallies: %w", err)
		}
		taken[key] = row
	}
	return taken, nil
}
