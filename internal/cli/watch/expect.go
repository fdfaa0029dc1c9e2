package watch

import (
	"errors"
	"fmt"

	"github.com/juneau-top/juneau-top/internal/journey"
)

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
func (expected Expectation) Check(t journey.Tally) error {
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
