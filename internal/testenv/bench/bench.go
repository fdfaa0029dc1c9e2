// Package bench measures a thing beside its reference, for make bench.
//
// Machines are noisy, and their speed drifts. So the two take turns, and the
// figure is the median of each round's ratio. A missed target is reported, and
// fails nothing.
package bench

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// Target is a bound on subject/reference. The zero Target has none.
type Target struct{ min, max float64 }

// AtMost bounds a cost.
func AtMost(ratio float64) Target { return Target{max: ratio} }

// AtLeast bounds a rate, or a speed-up.
func AtLeast(ratio float64) Target { return Target{min: ratio} }

// Verdict says whether a target was met.
func Verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func (t Target) judge(ratio float64) string {
	switch {
	case t.max != 0:
		return fmt.Sprintf("; at most %g×: %s", t.max, Verdict(ratio <= t.max))
	case t.min != 0:
		return fmt.Sprintf("; at least %g×: %s", t.min, Verdict(ratio >= t.min))
	}
	return ""
}

// Row is one comparison.
type Row struct {
	Name, Unit string
	Rounds     int
	// Subject and Reference each take one sample, in Unit.
	Subject, Reference func() float64
	Target             Target
}

// Run takes a sample of each to warm up, then the rounds, and prints the row.
func (r Row) Run(b *testing.B) {
	b.Helper()
	ratio, line := r.measure()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratio, "ratio")
	Figure(line)
}

func (r Row) measure() (ratio float64, line string) {
	r.Subject()
	r.Reference()
	var subject, reference, ratios []float64
	for round := range r.Rounds {
		var s, ref float64
		// Whichever goes second finds the caches as the first left them.
		if round%2 == 0 {
			s, ref = r.Subject(), r.Reference()
		} else {
			ref, s = r.Reference(), r.Subject()
		}
		subject, reference, ratios = append(subject, s), append(reference, ref), append(ratios, s/ref)
	}
	ratio = quantile(ratios, 0.5)
	return ratio, fmt.Sprintf("%s: %s against %s %s: %.2f× (quartiles %.2f–%.2f, %d rounds)%s", r.Name, round(Median(subject)),
		round(Median(reference)), r.Unit, ratio, quantile(ratios, 0.25), quantile(ratios, 0.75), r.Rounds, r.Target.judge(ratio))
}

// Figure prints a result that make bench repeats at its end.
func Figure(line string) { fmt.Printf("\n= %s\n", line) }

// Median returns the middle of some samples.
func Median(samples []float64) float64 { return quantile(samples, 0.5) }

func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	at := q * float64(len(sorted)-1)
	low, high := sorted[int(math.Floor(at))], sorted[int(math.Ceil(at))]
	return low + (high-low)*(at-math.Floor(at))
}

// round keeps three digits, without an exponent.
func round(x float64) string {
	if x >= 1000 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.3g", x)
}
