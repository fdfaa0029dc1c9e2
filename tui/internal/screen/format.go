package screen

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// PerSecond returns the unit of a rate that Short writes, such as "drop/s" after 1.
func PerSecond(rate float64, noun string) string {
	if Short(rate) == "1" {
		return noun + "/s"
	}
	return noun + "s/s"
}

// Short returns n in a few characters, such as 31 or 12.4k.
func Short[N int | uint32 | uint64 | float64](n N) string {
	v, units := float64(n), []string{"", "k", "M", "G", "T", "P", "E"}
	for v >= 999.5 && len(units) > 1 {
		v, units = v/1000, units[1:]
	}
	if v >= 99.95 || units[0] == "" && (v >= 0.95 || v == 0) {
		return strconv.FormatFloat(v, 'f', 0, 64) + units[0]
	}
	return strconv.FormatFloat(v, 'f', 1, 64) + units[0]
}

// Age returns a duration in its two largest units, such as 4s, 2m05s or 3d02h.
func Age(d time.Duration) string {
	s := int(max(d, 0) / time.Second)
	switch {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	}
	return fmt.Sprintf("%dd%02dh", s/86400, s/3600%24)
}

// Latency writes a duration in about three digits.
func Latency(d time.Duration) string {
	switch {
	case d >= time.Second:
		d = d.Round(10 * time.Millisecond)
	case d >= time.Millisecond:
		d = d.Round(100 * time.Microsecond)
	}
	return d.String()
}

// Clock returns the local time of day.
func Clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }

// Stamp returns the local time of day, after its date unless that is now's.
func Stamp(t, now time.Time) string {
	if t = t.Local(); t.Format(time.DateOnly) == now.Local().Format(time.DateOnly) {
		return Clock(t)
	}
	return t.Format("Jan 2 15:04:05")
}

// PlainText returns lines as a file holds them.
func PlainText(lines []Line) string {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(strings.TrimRight(line.String(), " "))
		b.WriteByte('\n')
	}
	return strings.TrimRight(b.String(), "\n") + "\n"
}

// Cluster returns what goes before a row's first name to say which cluster it is of, if there are several.
func Cluster(name string, several bool) Line {
	if !several {
		return nil
	}
	return Name(Accent, name).Add(Accent, ": ")
}
