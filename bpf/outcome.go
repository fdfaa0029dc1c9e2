package bpf

import (
	"fmt"
	"time"
)

type (
	// OutcomeTotals is what became of a node's flows since the programs were loaded.
	OutcomeTotals = datapathOutcomes
	// OutcomeCounts is the part of OutcomeTotals for clients, or for servers.
	OutcomeCounts = datapathOutcomeCounts
)

// AnswerTimeout is how long a SYN that is not repeated waits before it counts as unanswered.
const AnswerTimeout = time.Duration(datapathOutcomeLimitANSWER_SECONDS) * time.Second

// Overdue reports whether an entry's own SYN has waited beyond AnswerTimeout, and has no outcome yet.
func Overdue(entry *CtEntry, now time.Duration) bool {
	return entry.Outcome == datapathOutcomeOUTCOME_WAITING && entry.Direction == datapathFlowDirectionFLOW_REQUEST &&
		now-time.Duration(entry.CreatedNs) > AnswerTimeout
}

// HandshakeBound returns the upper bound of a bucket of OutcomeTotals.Handshakes. The last has none.
func HandshakeBound(bucket int) time.Duration {
	bound := time.Duration(datapathOutcomeLimitFIRST_HANDSHAKE_BOUND_US) * time.Microsecond
	for range bucket {
		bound *= time.Duration(datapathOutcomeLimitHANDSHAKE_BOUND_FACTOR)
	}
	return bound
}

// ReadOutcomes sums the outcomes over the CPUs.
func (d *Datapath) ReadOutcomes() (OutcomeTotals, error) {
	var (
		sum  OutcomeTotals
		cpus []OutcomeTotals
	)
	if err := d.Outcomes.Lookup(uint32(0), &cpus); err != nil {
		return sum, fmt.Errorf("read the outcomes of flows: %w", err)
	}
	for i := range cpus {
		cpu := &cpus[i]
		addOutcomes(&sum.Client, cpu.Client)
		addOutcomes(&sum.Server, cpu.Server)
		sum.HandshakeUs += cpu.HandshakeUs
		for bucket, n := range cpu.Handshakes {
			sum.Handshakes[bucket] += n
		}
		for second, n := range cpu.Waiting {
			sum.Waiting[second] += n
		}
	}
	return sum, nil
}

func addOutcomes(sum *OutcomeCounts, n OutcomeCounts) {
	sum.Connected += n.Connected
	sum.Refused += n.Refused
	sum.Unanswered += n.Unanswered
	sum.Reset += n.Reset
	sum.Late += n.Late
}
