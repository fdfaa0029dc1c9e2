package client

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/juneau-top/juneau-top/internal/event/history"
)

// Period is a stretch of time on this machine's clock. A zero Since is as far
// back as history goes, and a zero Until is now.
type Period struct{ Since, Until time.Time }

// ParsePeriod reads the two ends of a period, of which either may be empty. Each is a
// duration before now (90s, 2d12h), a time of day (03:00), a date with or without a time, or RFC 3339.
// Times without a zone are in that of now. A time of day is the latest one, except that until
// is the first after since, so that 23:50 to 00:10 crosses midnight.
func ParsePeriod(since, until string, now time.Time) (p Period, err error) {
	if p.Until, err = parseTime(until, now); err != nil {
		return Period{}, err
	}
	_, untilIsClock := parseAny(until, clockLayouts, now.Location())
	if p.Since, err = parseTime(since, now); err != nil {
		return Period{}, err
	}
	_, sinceIsClock := parseAny(since, clockLayouts, now.Location())
	switch {
	case since == "" || until == "":
	case untilIsClock:
		if p.Until = onDayOf(p.Since.In(now.Location()), p.Until); p.Until.Before(p.Since) {
			p.Until = p.Until.AddDate(0, 0, 1)
		}
	case sinceIsClock:
		p.Since = latest(p.Since, p.Until.In(now.Location()))
	}
	if until != "" && !p.Until.After(p.Since) {
		return Period{}, fmt.Errorf("the period ends at %s, which is not after its start at %s", history.Moment(p.Until, now), history.Moment(p.Since, now))
	}
	return p, nil
}

var (
	clockLayouts = []string{"15:04", time.TimeOnly}
	dateLayouts  = []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04"}
	// inDays splits a duration such as 2d12h.
	inDays = regexp.MustCompile(`^(\d{1,4})d(\d.*)?$`)

	errTime = errors.New("use a duration such as 5m or 2d, a time such as 03:00 or '2006-01-02 03:00', or RFC 3339")
)

func parseTime(s string, now time.Time) (time.Time, error) {
	if s == "" {
		return time.Time{}, nil
	}
	if clock, ok := parseAny(s, clockLayouts, now.Location()); ok {
		return latest(clock, now), nil
	}
	if at, ok := parseAny(s, dateLayouts, now.Location()); ok {
		return at, nil
	}
	days, rest := 0, s
	if m := inDays.FindStringSubmatch(s); m != nil {
		days, _ = strconv.Atoi(m[1]) // The pattern admits only a small number.
		rest = cmp.Or(m[2], "0")
	}
	ago, err := time.ParseDuration(rest)
	if err != nil || ago < 0 {
		return time.Time{}, fmt.Errorf("%q is no time: %w", s, errTime)
	}
	return now.Add(-ago).Add(-time.Duration(days) * 24 * time.Hour), nil
}

func parseAny(s string, layouts []string, zone *time.Location) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, s, zone); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// onDayOf returns clock's time of day on the date of day.
func onDayOf(day, clock time.Time) time.Time {
	return time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), day.Location())
}

// latest returns the last time, up to limit, that has clock's time of day.
func latest(clock, limit time.Time) time.Time {
	if t := onDayOf(limit, clock); !t.After(limit) {
		return t
	}
	return onDayOf(limit.AddDate(0, 0, -1), clock)
}
