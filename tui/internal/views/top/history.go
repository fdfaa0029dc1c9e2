package top

import (
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// kept is how many samples a series holds: enough for a graph on a wide screen.
const kept = 120

// measure is one of the things that Top counts.
type measure int

const (
	packets measure = iota
	flows
	drops
	failures
	measureCount
)

var measures = [measureCount]struct {
	name, column, field string
	style               screen.Style
	read                func(*nodev1.Endpoint) uint64
}{
	packets: {"Packets", "PKT/S", "packets", screen.Accent, view.Packets},
	flows: {"New flows", "FLOWS/S", "flows", screen.Pass, func(e *nodev1.Endpoint) uint64 {
		return e.GetReasons()[uint32(trace.ConntrackInstall)]
	}},
	drops: {"Drops", "DROPS/S", "drops", screen.Drop, view.Drops},
	failures: {"Failures", "FAILS/S", "failures", screen.Drop, func(e *nodev1.Endpoint) uint64 {
		steps := e.GetReasons()
		return steps[uint32(trace.Refused)] + steps[uint32(trace.Unanswered)] + steps[uint32(trace.Reset)]
	}},
}

// series is rates per second, oldest first. Samples never change once added, so
// a copy is a snapshot.
type series []float64

func (s series) add(sample float64) series { return append(s[max(len(s)-kept+1, 0):], sample) }

func (s series) now() float64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1]
}

// plus adds two series that end at the same moment.
func (s series) plus(o series) series {
	if len(s) < len(o) {
		s, o = o, s
	}
	sum := slices.Clone(s)
	for i, sample := range o {
		sum[len(s)-len(o)+i] += sample
	}
	return sum
}

// tally is a counter and how fast it grows.
type tally struct {
	total uint64
	rate  float64
}

func (t tally) plus(o tally) tally { return tally{t.total + o.total, t.rate + o.rate} }

// traffic is the latest of a Pod, a node or the cluster.
type traffic struct {
	rates [measureCount]series
	// times holds when the rates were taken, in Unix nanoseconds.
	times   series
	totals  [measureCount]uint64
	in, out tally
	// steps, drops and audits are by reason. They never change once built. An
	// audit verdict has the reason of a drop, and counts only among audits.
	steps, drops, audits map[trace.Reason]tally
	// kernel splits the kernel's drops by its own reasons.
	kernel map[string]tally
}

func newTraffic() traffic {
	return traffic{steps: map[trace.Reason]tally{}, drops: map[trace.Reason]tally{}, audits: map[trace.Reason]tally{}, kernel: map[string]tally{}}
}

func (t *traffic) auditVerdicts() (n uint64) {
	for _, audit := range t.audits {
		n += audit.total
	}
	return n
}

// include adds the counters of a part, but not its series.
func (t *traffic) include(part traffic) {
	for m := range measureCount {
		t.totals[m] += part.totals[m]
	}
	t.in, t.out = t.in.plus(part.in), t.out.plus(part.out)
	for reason, n := range part.steps {
		t.steps[reason] = t.steps[reason].plus(n)
	}
	for reason, n := range part.drops {
		t.drops[reason] = t.drops[reason].plus(n)
	}
	for reason, n := range part.audits {
		t.audits[reason] = t.audits[reason].plus(n)
	}
	for reason, n := range part.kernel {
		t.kernel[reason] = t.kernel[reason].plus(n)
	}
}

// watch is what has been seen of one node.
type watch struct {
	traffic
	pods map[string]traffic
}

// next returns the watch with a node's latest answer added. A node that is
// away adds zeros, so that the series of all nodes stay in step.
func (h watch) next(node view.Node) watch {
	seconds := time.Duration(node.Status.GetTime() - node.Previous.GetTime()).Seconds()
	if seconds < 0 {
		// A recording was wound back.
		h = watch{}
	}
	sampled := node.Err != nil || node.Previous != nil && seconds > 0
	before := map[uint32]*nodev1.Endpoint{}
	if node.Err == nil && sampled {
		for _, e := range node.Previous.GetEndpoints() {
			before[e.GetId()] = e
		}
	}

	next := watch{traffic: newTraffic(), pods: map[string]traffic{}}
	if sampled {
		next.times = h.times.add(max(float64(node.Status.GetTime()), h.times.now()))
	}
	var sums [measureCount]float64
	for _, e := range node.Status.GetEndpoints() {
		was, known := before[e.GetId()]
		count := func(now, then uint64) tally {
			if !known || now < then {
				return tally{total: now}
			}
			return tally{now, float64(now-then) / seconds}
		}
		pod := newTraffic()
		pod.times = next.times
		pod.in, pod.out = count(e.GetIngressBytes(), was.GetIngressBytes()), count(e.GetEgressBytes(), was.GetEgressBytes())
		for reason := range e.GetReasons() {
			pod.steps[trace.Reason(reason)] = count(enforced(e, reason), enforced(was, reason))
		}
		for reason, n := range e.GetAudits() {
			pod.audits[trace.Reason(reason)] = count(n, was.GetAudits()[reason])
		}
		for reason, n := range e.GetDrops() {
			pod.drops[trace.Reason(reason)] = count(n, was.GetDrops()[reason])
		}
		for reason, n := range e.GetKernelDrops() {
			pod.kernel[reason] = count(n, was.GetKernelDrops()[reason])
		}
		for m := range measureCount {
			n := count(measures[m].read(e), measures[m].read(was))
			pod.totals[m] = n.total
			if sampled {
				pod.rates[m] = h.pods[e.GetPod()].rates[m].add(n.rate)
				sums[m] += n.rate
			}
		}
		next.pods[e.GetPod()] = pod
		next.include(pod)
	}
	if sampled {
		for m := range measureCount {
			next.rates[m] = h.rates[m].add(sums[m])
		}
	}
	return next
}

// enforced counts the steps of one reason that were no audit verdicts.
func enforced(e *nodev1.Endpoint, reason uint32) uint64 {
	steps := e.GetReasons()[reason]
	return steps - min(steps, e.GetAudits()[reason])
}
