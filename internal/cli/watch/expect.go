package watch

import (
	"errors"
	"fmt"

	"github.com/juneau-top/juneau-top/internal/journey"
)

// Expectation is what should become of every packet of a trace.
type Expectation string

// The zero Expectation is met by anything.
const (
	Allow Expectation = "allow"
	Drop  Expectation = "drop"
	// Connect is met by a probe that is accepted, and whose answer comes back.
	Connect Expectation = "connect"
)

// ErrUnexpected is returned when a packet's verdict is not the one expected.
var ErrUnexpected = errors.New("unexpected verdict")

// Check returns ErrUnexpected if any packet met another fate, and another error
// if the trace saw no verdict to compare. Allow and Drop speak of policy. A packet that
// went missing or that the kernel dropped between the hooks meets neither: it did not
// arrive, and no policy stopped it. One that the kernel dropped after its last hook was allowed.
func (expected Expectation) Check(r Result) error {
	t := r.Tally
	met := t.Passed + t.Admitted
	if expected == Drop {
		met = t.Dropped
	}
	switch {
	case expected == "", expected == Connect && r.Connection == journey.Connected:
		return nil
	case expected == Connect:
		return fmt.Errorf("%w: expected %s, and no connection was seen", ErrUnexpected, expected)
	case met < t.Packets()-t.Unknown:
		return fmt.Errorf("%w: expected %s, saw %v", ErrUnexpected, expected, t)
	case met == 0:
		return fmt.Errorf("no verdict to compare with %s: %v", expected, t)
	}
	return nil
}
