package dns

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

const (
	// walkPause is how long a walk must have tried no new name before it counts as failed.
	walkPause = time.Second
	// nextStep is how soon after an answer a resolver asks for the next name of its walk.
	nextStep = 20 * time.Millisecond
	// silentPause is walkPause for a walk without answers, whose resolver waits twice 5 s for each name.
	silentPause = 15 * time.Second
	// maxTried is above the 32 search domains that Kubernetes allows.
	maxTried = 40
)

// walk is one lookup, in which a resolver tries a name with each of its search domains and
// without one. No packet says which part is the search domain, so that is inferred.
type walk struct {
	failure

	// stem is the name that was meant, as far as it is known. Unless it is sure, it may end in a search domain.
	stem string
	sure bool
	// tried holds a hash of each name that has failed.
	tried []uint64
	// doubted holds those of the cluster's names whose latest answer was SERVFAIL. They may exist.
	doubted []uint64
	// ended says that the bare name has followed the others, so that no more will come.
	ended bool
	// closed says that there is nothing to report, or no more. The walk stays a while to take in stragglers.
	closed bool
	// advanced is when the walk last tried a new name, and heard when one last failed.
	advanced, heard time.Duration
}

// walks are a Pod's lookups that have met a failure.
type walks []*walk

var seed = maphash.MakeSeed()

func (w *walk) hasTried(name string) bool {
	return slices.Contains(w.tried, maphash.String(seed, name))
}

// silent reports whether the failure is that no answer came.
func (f *failure) silent() bool {
	return f.cause == nodev1.EventCause_EVENT_CAUSE_NO_ANSWER || f.cause == nodev1.EventCause_EVENT_CAUSE_DNS_DROPPED
}

func (w *walk) isFor(qtype dnsmessage.Type, silent bool) bool {
	return w.silent() == silent && (w.qtype == qtype || isAddress(w.qtype) && isAddress(qtype))
}

// extends reports whether name is stem, with or without more labels.
func extends(name, stem string) bool {
	return strings.HasPrefix(name, stem) && (len(name) == len(stem) || name[len(stem)] == '.')
}

// clusterStem takes NAMESPACE.svc.DOMAIN off a name, which is the first search domain that the kubelet gives a Pod.
func clusterStem(name string) (stem string, ok bool) {
	if svc := strings.LastIndex(name, ".svc."); svc > 0 {
		if dot := strings.LastIndexByte(name[:svc], '.'); dot > 0 {
			return name[:dot], true
		}
	}
	return name, false
}

// mayPrecede reports whether name may be the walk's stem with another search domain than its first.
func (w *walk) mayPrecede(name string, sent time.Duration) bool {
	label, _, _ := strings.Cut(w.stem, ".")
	return !w.sure && extends(name, label) && (w.silent() || (sent-w.heard).Abs() < nextStep)
}

// find returns the walk that a query belongs to: the one with the longest stem that its name extends.
func (ws walks) find(name string, qtype dnsmessage.Type, silent bool, sent time.Duration) (found *walk) {
	stem, inCluster := clusterStem(name)
	for _, w := range ws {
		if !w.isFor(qtype, silent) || !extends(name, w.stem) {
			continue
		}
		if !w.hasTried(name) {
			// A name with the cluster's first search domain begins a walk of its own.
			begins := inCluster && (len(stem) > len(w.stem) || stem == w.stem && w.sure && !silent && (sent-w.heard).Abs() > nextStep)
			if begins || w.ended {
				continue
			}
		}
		if found == nil || len(w.stem) >= len(found.stem) {
			found = w
		}
	}
	return found
}

// succeed closes the walks that an answer has ended well.
func (ws walks) succeed(name string, qtype dnsmessage.Type, sent, now time.Duration) {
	if len(ws) == 0 {
		return
	}
	own := ws.find(name, qtype, false, sent)
	for _, w := range ws {
		if w == own || w.isFor(qtype, false) && (!w.sure && extends(w.stem, name) || own == nil && w.mayPrecede(name, sent)) {
			w.closed, w.advanced = true, now
		}
	}
}

// fail adds a failed query to its walk. It reports false if that would make more than limit walks.
func (ws *walks) fail(f failure, now time.Duration, limit int) bool {
	silent := f.silent()
	w := ws.find(f.name, f.qtype, silent, f.began)
	if silent {
		// The silence is what ends this lookup, and not the names that it had ruled out.
		if answered := ws.find(f.name, f.qtype, false, f.began); answered != nil {
			answered.closed = true
		}
	}
	if w == nil {
		w = ws.join(&f, now)
	}
	if w == nil {
		if len(*ws) >= limit {
			return false
		}
		w = &walk{failure: f}
		w.stem, w.sure = clusterStem(f.name)
		*ws = append(*ws, w)
	}

	w.heard = now
	w.doubt(&f)
	if w.hasTried(f.name) || len(w.tried) == maxTried {
		return true
	}
	if len(w.tried) > 0 {
		stem, _ := clusterStem(f.name)
		w.ended, w.sure = f.name == w.stem, w.sure || stem == w.stem
	}
	// A name with dots is meant as it stands, so its own answer says most. One without is meant with the first search domain.
	if w.ended && strings.Contains(f.name, ".") {
		w.cause, w.qtype, w.packet = f.cause, f.qtype, f.packet
	}
	w.tried, w.advanced = append(w.tried, maphash.String(seed, f.name)), now
	return true
}

// doubt keeps w.doubted up to date with a failed query.
func (w *walk) doubt(f *failure) {
	hash := maphash.String(seed, f.name)
	w.doubted = slices.DeleteFunc(w.doubted, func(h uint64) bool { return h == hash })
	if f.cause == nodev1.EventCause_EVENT_CAUSE_SERVFAIL && strings.Contains(f.name, ".svc.") && len(w.doubted) < maxTried {
		w.doubted = append(w.doubted, hash)
	}
}

// join returns the walk of a name whose search domains are not the cluster's, if it has one.
// Each of its names began a walk, and the bare name shows that they are one.
func (ws *walks) join(f *failure, now time.Duration) (joined *walk) {
	*ws = slices.DeleteFunc(*ws, func(w *walk) bool {
		switch {
		case !w.isFor(f.qtype, f.silent()) || w.sure:
		case extends(w.stem, f.name) && joined != nil:
			joined.tried = append(joined.tried, w.tried[:min(len(w.tried), maxTried-len(joined.tried))]...)
			return true
		case extends(w.stem, f.name):
			joined, w.stem, w.sure = w, f.name, true
		case w.mayPrecede(f.name, f.began) && f.silent() && joined == nil:
			joined = w
		case w.mayPrecede(f.name, f.began):
			w.heard, w.advanced = now, now
		}
		return false
	})
	return joined
}

// meant returns the name to report. One that was tried alone is kept whole, unless its
// resolver got no answer, and so had no time to go on.
func (w *walk) meant() string {
	if len(w.tried) > 1 || w.silent() && strings.Contains(w.stem, ".") {
		return w.stem
	}
	return w.name
}

// expire appends the walks that have failed by now. One that may still end well by a waiting query has not.
func (ws *walks) expire(failures []failure, waiting []query, now time.Duration) []failure {
	*ws = slices.DeleteFunc(*ws, func(w *walk) bool {
		if !w.silent() && (now-w.advanced < walkPause || slices.ContainsFunc(waiting, w.awaits)) {
			return false
		}
		if !w.closed {
			f := w.failure
			f.name, w.closed = w.meant(), true
			if f.cause == nodev1.EventCause_EVENT_CAUSE_NXDOMAIN && len(w.doubted) > 0 {
				f.cause = nodev1.EventCause_EVENT_CAUSE_SERVFAIL
			}
			failures = append(failures, f)
		}
		return !w.silent() || now-w.advanced > silentPause
	})
	return failures
}

// awaits reports whether a query was sent while the walk went on, and may be its next step or the other family's.
func (w *walk) awaits(q query) bool {
	name := q.name.text
	related := extends(name, w.stem) || !w.sure && extends(w.stem, name) || w.mayPrecede(name, q.sent())
	return related && w.isFor(q.qtype, false) && q.sent()-w.advanced < walkPause
}
