package watch

import (
	"errors"
	"fmt"
	"strings"

	"github.com/juneau-top/juneau-top/internal/journey"
)

// Tally counts the packets of a trace by their fate. Of a probing trace it counts
// only the probe.
type Tally struct {
	Passed, Dropped int
	// Missing packets were sent on and never arrived.
	Missing int
	// Unknown packets went where the trace does not stand, or outlasted it.
	Unknown int
	// Sentence says what became of the probe.
	Sentence string
}

func (t *Tally) add(fate journey.Fate) {
	switch fate {
	case journey.Delivered, journey.Forwarded:
		t.Passed++
	case journey.Dropped:
		t.Dropped++
	case journey.Missing:
		t.Missing++
	case journey.Underway:
		t.Unknown++
	}
}

// Packets returns how many packets were seen.
func (t Tally) Packets() int { return t.Passed + t.Dropped + t.Missing + t.Unknown }

// String reads like "3 packets: 2 passed, 1 dropped".
func (t Tally) String() string {
	var parts []string
	for _, part := range []struct {
		count int
		fate  string
	}{{t.Passed, "passed"}, {t.Dropped, "dropped"}, {t.Missing, "never arrived"}, {t.Unknown, "not seen to the end"}} {
		if part.count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", part.count, part.fate))
		}
	}
	switch t.Packets() {
	case 0:
		return "no packet matched"
	case 1:
		return "1 packet: " + parts[0]
	}
	return fmt.Sprintf("%d packets: %s", t.Packets(), strings.Join(parts, ", "))
}

// Expectation is the verdict that every packet of a trace should get.
type Expectation string

// The zero Expectation is met by anything.
const (
	Allow Expectation = "allow"
	Drop  Expectation = "drop"
)

// ErrUnexpected is returned when a packet's verdict is not the one expected.
var ErrUnexpected = errors.New("unexpected verdict")

// Check returns ErrUnexpected if any packet met another fate, and another error
// if the trace saw no verdict to compare. A packet that went missing meets
// neither expectation: it did not arrive, and no policy stopped it.
func (t Tally) Check(expected Expectation) error {
	met := t.Passed
	if expected == Drop {
		met = t.Dropped
	}
	switch {
	case expected == "":
		return nil
	case met < t.Packets()-t.Unknown:
		return fmt.Errorf("%w: expected %s, saw %v", ErrUnexpected, expected, t)
	case met == 0:
		return fmt.Errorf("no verdict to compare with %s: %v", expected, t)
	}
	return nil
}
