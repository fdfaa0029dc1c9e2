package bench

import "testing"

func TestRatioIsTheMedianOfPairedRounds(t *testing.T) {
	samples := func(values ...float64) func() float64 {
		return func() (v float64) {
			v, values = values[0], values[1:]
			return v
		}
	}
	row := Row{Name: "work", Unit: "ns", Rounds: 3, Subject: samples(999, 20, 90, 30), Reference: samples(1, 10, 30, 30), Target: AtMost(1.5)}
	const want = "work: 30 against 30 ns: 2.00× (quartiles 1.50–2.50, 3 rounds); at most 1.5×: MISSED"
	if _, line := row.measure(); line != want {
		t.Errorf("got  %s\nwant %s", line, want)
	}
}
