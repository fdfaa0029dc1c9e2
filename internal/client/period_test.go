package client

import (
	"strings"
	"testing"
	"time"
)

func TestParsePeriod(t *testing.T) {
	now := time.Date(2026, 3, 10, 8, 30, 0, 0, time.FixedZone("", 2*3600))
	for _, c := range []struct{ since, until, want string }{
		{"", "", "- -"},
		{"90s", "", "10T08:28:30 -"},
		{"2d12h", "1d", "07T20:30:00 09T08:30:00"},
		{"03:00", "3:10:05", "10T03:00:00 10T03:10:05"},
		{"09:00", "", "09T09:00:00 -"},
		{"", "09:00", "- 09T09:00:00"},
		{"23:50", "00:10", "09T23:50:00 10T00:10:00"},
		{"08:00", "09:00", "10T08:00:00 10T09:00:00"},
		{"2026-03-01 23:00", "01:00", "01T23:00:00 02T01:00:00"},
		{"03:00", "2026-03-05T04:00", "05T03:00:00 05T04:00:00"},
		{"2026-03-01", "2026-03-01T10:00:00.5Z", "01T00:00:00 01T12:00:00"},
		{"03:00", "03:00", "not after its start"},
		{"5m", "10m", "not after its start"},
		{"-5m", "", `"-5m" is no time`},
		{"", "25:00", `"25:00" is no time`},
		{"1d5", "", "is no time"},
	} {
		show := func(at time.Time) string {
			if at.IsZero() {
				return "-"
			}
			return at.In(now.Location()).Format("02T15:04:05")
		}
		p, err := ParsePeriod(c.since, c.until, now)
		got := show(p.Since) + " " + show(p.Until)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q to %q is %s, want %s", c.since, c.until, got, c.want)
		}
	}
}
