//go:build linux

package sweep

import (
	"testing"
	"time"
)

func TestSweepsEveryHalfMinuteAndSoonerUnderPressure(t *testing.T) {
	last := pacer{capacity: 1000, swept: time.Now(), left: 700, admissions: 5000}
	for _, tc := range []struct {
		name       string
		after      time.Duration
		admissions uint64
		want       bool
	}{
		{"idle", 29 * time.Second, 5000, false},
		{"idle for the interval", 30 * time.Second, 5000, true},
		{"up to three quarters", time.Second, 5025, false},
		{"past three quarters", time.Second, 5026, true},
		{"a Pod left", time.Second, 4000, true},
	} {
		if got := last.due(last.swept.Add(tc.after), tc.admissions); got != tc.want {
			t.Errorf("%s: due is %t", tc.name, got)
		}
	}
}
