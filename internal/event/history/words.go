package history

import (
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Moment writes a time to the second in the zone of now, with its date unless that is now's.
func Moment(t, now time.Time) string {
	if t = t.In(now.Location()); t.Format(time.DateOnly) == now.Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format(time.DateTime)
}

// Between writes two times as [Moment] does, such as "03:00:00 to 03:10:00". A date that they share is given once.
func Between(since, until, now time.Time) string {
	return Moment(since, now) + " to " + Moment(until, since.In(now.Location()))
}

// Lack says what a gap leaves out, and why. Its owner is untrusted text.
func Lack(cause nodev1.GapCause, count uint64, owner string) string {
	some := func(noun string) string {
		if count == 0 {
			return noun + "s"
		}
		return text.Count(count, noun)
	}
	if owner != "" {
		owner = " of " + owner
	}
	switch cause {
	case nodev1.GapCause_GAP_CAUSE_NOT_RECORDED:
		return "nothing was recorded"
	case nodev1.GapCause_GAP_CAUSE_DISK:
		return some("record") + owner + " lost to a full, slow or damaged disk"
	case nodev1.GapCause_GAP_CAUSE_EVENTS_LOST:
		return some("event") + owner + " lost to the rate limit or a full buffer"
	case nodev1.GapCause_GAP_CAUSE_OVER_SHARE:
		return some("record") + owner + " removed early, to make room for others"
	case nodev1.GapCause_GAP_CAUSE_SUMMED:
		return "some events" + owner + " are summed without addresses and ports: there were too many kinds"
	case nodev1.GapCause_GAP_CAUSE_LIMIT:
		return "too many rows for one answer: narrow the period or the filter"
	case nodev1.GapCause_GAP_CAUSE_ADMISSIONS:
		return "admitted flows are kept only as counts"
	case nodev1.GapCause_GAP_CAUSE_NOT_SENT:
		return some("record") + " expired on the node before reaching ClickHouse"
	case nodev1.GapCause_GAP_CAUSE_UNSPECIFIED:
	}
	return "the source holds only a part of what was asked"
}
