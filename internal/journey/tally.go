package journey

import (
	"strings"

	"github.com/juneau-top/juneau-top/internal/text"
)

// Tally counts packets by their fate.
type Tally struct {
	Passed, Dropped int
	// Missing packets were sent on and never arrived.
	Missing int
	// Unknown packets went where the trace does not see, or outlasted it.
	Unknown int
}

// Add counts a packet.
func (t *Tally) Add(fate Fate) {
	switch fate {
	case Delivered, Forwarded:
		t.Passed++
	case Dropped:
		t.Dropped++
	case Missing:
		t.Missing++
	case Underway:
		t.Unknown++
	}
}

// Packets returns how many packets were counted.
func (t Tally) Packets() int { return t.Passed + t.Dropped + t.Missing + t.Unknown }

// String reads like "3 packets: 2 passed, 1 dropped".
func (t Tally) String() string {
	var parts []string
	for _, part := range []struct {
		count int
		fate  string
	}{{t.Passed, "passed"}, {t.Dropped, "dropped"}, {t.Missing, "never arrived"}, {t.Unknown, "not seen to the end"}} {
		if part.count > 0 {
			parts = append(parts, text.Number(part.count)+" "+part.fate)
		}
	}
	if len(parts) == 0 {
		return "no packet matched"
	}
	return text.Count(t.Packets(), "packet") + ": " + strings.Join(parts, ", ")
}
