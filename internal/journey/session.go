package journey

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

const (
	// lookupTimeout bounds the search for a Pod's node, which holds up the trace.
	lookupTimeout = 2 * time.Second
	// newsLag is how long after a Pod's first packet the agent that is asked may learn of the Pod.
	newsLag = Patience / 2
	// newsWait is how much longer than Patience a packet waits for a lookup of the ends that is late.
	newsWait = 3 * time.Second
	// keptNews bounds a Progress's News.
	keptNews = 16
)

// Session is a running trace. It joins the nodes' events into journeys, counts how
// they end, and tells a packet that was lost from one that a node failed to report.
// Its caller reads the stream that Open returns, and passes each update to Add.
// It is not safe for concurrent use.
type Session struct {
	Progress
	joiner *Joiner
	stream *client.Stream
	// gaps holds, for each node, the time up to which it may have missed packets.
	gaps map[string]time.Time
	// nodeOf returns the node of a Pod, or "" if it is not known.
	nodeOf func(pod string) string
	sizes  sizesByPath
	// lossy is the path that lost a packet last.
	lossy path
}

// Progress is how far a Session has come.
type Progress struct {
	// Selector is nil until the session is opened.
	Selector *client.Selector
	// Note says why the trace has only some steps, if it does.
	Note string
	// Nodes holds the latest change of each node that takes part.
	Nodes client.States
	// Tally counts the finished journeys.
	Tally Tally
	// LostEvents counts the events that the nodes could not deliver.
	LostEvents uint64
	// Sizes is the [Session.LatestSizeFinding] of a snapshot.
	Sizes string
	// News holds the latest lines about Pods that came or went, oldest first.
	News []News
}

// News is a line about a Pod that came or went.
type News struct {
	Time time.Time
	Text string
}

// NewSession returns a session that keeps the latest window journeys. One node's
// report of a packet may lag that many packets behind another's.
func NewSession(window int) *Session {
	return &Session{joiner: NewJoiner(window), gaps: map[string]time.Time{}, sizes: sizesByPath{}}
}

// Open arms the nodes for a resolved selector, until ctx ends. It does not block.
// A session that is opened again keeps its journeys and counts.
func (s *Session) Open(ctx context.Context, tracer client.Tracer, selector client.Selector) (*client.Stream, error) {
	stream, err := tracer.Trace(ctx, selector)
	if err != nil {
		return nil, err
	}
	s.stream, s.Selector, s.Note, s.Nodes = stream, &selector, stream.Note, stream.States()
	s.joiner.growing = stream.Knowledge != nil
	s.joiner.Follow(selector)
	nodes := map[string]string{"": ""}
	s.nodeOf = func(name string) string {
		if node := s.Selector.NodeOf(name); node != "" {
			return node
		}
		if _, asked := nodes[name]; !asked {
			ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
			defer cancel()
			pod, _ := tracer.Pod(ctx, name) // A Pod that cannot be found counts as unwatched.
			nodes[name] = pod.GetNode()
		}
		return nodes[name]
	}
	return stream, nil
}

// Add takes an update of the stream at now, and returns the journeys that it finishes.
func (s *Session) Add(u client.Update, now time.Time) []*Journey {
	if u.Selector != nil {
		s.Selector = u.Selector
		s.joiner.Follow(*u.Selector)
		for _, line := range u.News {
			s.News = append(slices.Clip(s.News[max(len(s.News)+1-keptNews, 0):]), News{u.Time, line})
		}
		return nil
	}
	s.Nodes.Record(u)
	gap := u.Time
	if len(u.Losses) > 0 {
		// A node that has lost events may still be losing them, and report that late.
		gap = gap.Add(Patience)
	}
	if (u.State != client.Unchanged || len(u.Losses) > 0) && gap.After(s.gaps[u.Node]) {
		s.gaps[u.Node] = gap
	}
	s.LostEvents += u.Lost()
	return s.count(s.joiner.Add(u.Node, u.Events, now))
}

// Settle finishes the journeys that have been quiet for Patience, and returns them.
// It waits while updates are unread, since those may hold the visits that are due.
func (s *Session) Settle(now time.Time) []*Journey {
	if s.stream == nil || len(s.stream.Updates) > 0 {
		return nil
	}
	if s.stream.Knowledge != nil {
		// A packet is given up only once the ends have been looked up since it set out.
		now = now.Add(-min(max(now.Sub(s.stream.Knowledge().Checked)-(Patience-newsLag), 0), newsWait))
	}
	return s.count(s.joiner.Settle(now))
}

// Flush ends the trace, and returns the journeys that were not finished.
func (s *Session) Flush() []*Journey { return s.count(s.joiner.Flush()) }

// Journeys returns those kept, oldest first. The slice is valid until the next Add.
func (s *Session) Journeys() []*Journey { return s.joiner.Journeys() }

// Count returns how many journeys there have been, finished or not.
func (s *Session) Count() int { return s.joiner.Count() }

// Snapshot returns a copy of the Progress that the session does not change.
func (s *Session) Snapshot() Progress {
	p := s.Progress
	p.Nodes, p.Sizes = maps.Clone(p.Nodes), s.LatestSizeFinding()
	return p
}

// Locator returns the Locator of a journey. A Pod is watched only if its node is
// known, and has reported every step since the packet set out.
func (s *Session) Locator(j *Journey) Locator {
	return func(pod string) (string, bool) {
		node := s.nodeOf(pod)
		return node, s.Note == "" && s.Nodes.Armed(node) && !s.gaps[node].After(j.Time())
	}
}

// Fate returns the fate that a journey counts under. A packet that went where the
// trace does not see is Underway, not Missing.
func (s *Session) Fate(j *Journey) Fate {
	switch o := j.Outcome(); {
	case o.Fate == Missing && o.Unwatched(s.Locator(j)):
		return Underway
	case (o.Fate == Forwarded || o.Fate == Discarded) && !j.Reply && s.Selector.Isolated():
		// The address led out of the Vpc, and so not to the Pod that was meant.
		return Dropped
	default:
		return o.Fate
	}
}

func (s *Session) count(finished []*Journey) []*Journey {
	for _, j := range finished {
		if j.overdue {
			last := j.Visits[len(j.Visits)-1].last()
			j.unsure, j.gone = s.unsureAt(j.Time()), s.Selector.Gone(Receiver(last))
			port := s.Selector.To.Port
			j.unfollowed = j.nat == nil && port != 0 && !j.Reply && flow.Translated(last) && flow.BeyondHook(last).To.Port != port
		}
		fate := s.Fate(j)
		s.Tally.add(j.counted, -1)
		j.counted = j.tally(fate)
		s.Tally.add(j.counted, 1)
		if fate == Missing {
			s.lossy = j.path()
		}
		// A packet that a Pod's kernel drops has crossed every link.
		if fate == Discarded && j.Visits[len(j.Visits)-1].last().GetWhere() == nodev1.Place_PLACE_POD && j.counted.Admitted > 0 {
			fate = Delivered
		}
		if j.left && (fate == Delivered || fate == Missing) {
			s.sizes.add(j, fate)
		}
	}
	return finished
}

// unsureAt reports whether the ends may have had a Pod at some time that the trace did not know of then.
func (s *Session) unsureAt(t time.Time) bool {
	if s.stream.Knowledge == nil {
		return false
	}
	known := s.stream.Knowledge()
	return known.Checked.Before(t.Add(newsLag)) || known.Changed.After(t.Add(-Patience))
}

// Tally returns what a finished journey adds to its Session's Tally.
func (j *Journey) Tally() Tally { return j.counted }

func (j *Journey) tally(fate Fate) Tally {
	switch fate {
	case Delivered, Forwarded:
		return Tally{Passed: 1}
	case Dropped:
		return Tally{Dropped: 1}
	case Missing:
		return Tally{Missing: 1}
	case Discarded:
		// A released journey has only its earlier count to show how far it got.
		t := Tally{Discarded: 1, Admitted: j.counted.Passed}
		if n := len(j.Visits); n > 1 {
			if before := j.after(j.Visits[n-2]).Fate; before == Delivered || before == Forwarded {
				t.Admitted = 1
			}
		}
		return t
	default:
		return Tally{Unknown: 1}
	}
}

// Tally counts packets by their fate.
type Tally struct {
	Passed, Dropped int
	// Missing packets were sent on and never arrived.
	Missing int
	// Unknown packets went where the trace does not see, or outlasted it.
	Unknown int
	// Discarded packets were dropped by the kernel. Admitted counts those of them that
	// had passed the last hook on their way, as one for a closed port has.
	Discarded, Admitted int
}

func (t *Tally) add(o Tally, times int) {
	t.Passed += times * o.Passed
	t.Dropped += times * o.Dropped
	t.Missing += times * o.Missing
	t.Unknown += times * o.Unknown
	t.Discarded += times * o.Discarded
	t.Admitted += times * o.Admitted
}

// Packets returns how many packets were counted.
func (t Tally) Packets() int { return t.Passed + t.Dropped + t.Discarded + t.Missing + t.Unknown }

// String reads like "3 packets: 2 passed, 1 dropped".
func (t Tally) String() string {
	var parts []string
	for _, part := range []struct {
		count int
		fate  string
	}{{t.Passed, "passed"}, {t.Dropped, "dropped"}, {t.Discarded, "dropped by the kernel"}, {t.Missing, "never arrived"}, {t.Unknown, "not seen to the end"}} {
		if part.count > 0 {
			parts = append(parts, text.Number(part.count)+" "+part.fate)
		}
	}
	if len(parts) == 0 {
		return "no packet matched"
	}
	return text.Count(t.Packets(), "packet") + ": " + strings.Join(parts, ", ")
}

// Closest names the rule that came nearest to allowing a denied packet. It keeps the
// objects that its caller fetches, so that a pair's are fetched once an epoch,
// however many of its packets are dropped. It is not safe for concurrent use.
type Closest map[closestKey]*policy.Model

type closestKey struct {
	node, from, to string
	epoch          uint32
}

func closestKeyOf(o Outcome) closestKey {
	k := closestKey{node: o.Node, epoch: o.Event.GetEpoch()}
	if ends := why.Pods(o.Event); ends != nil {
		k.from, k.to = ends[0], ends[1]
	}
	return k
}

// Ask reports whether the caller should fetch the model of these Pods for a denial,
// and Put it. It does so once, until Forget.
func (c Closest) Ask(denial Outcome) (pods []string, fetch bool) {
	const mostModels = 256
	if _, asked := c[closestKeyOf(denial)]; asked || !event.DefaultDeny(denial.Event) {
		return nil, false
	}
	if len(c) >= mostModels {
		clear(c)
	}
	c.Put(denial, nil)
	return why.Pods(denial.Event), true
}

// Put keeps the model that Ask asked for.
func (c Closest) Put(denial Outcome, model *policy.Model) { c[closestKeyOf(denial)] = model }

// Forget makes Ask ask again.
func (c Closest) Forget(denial Outcome) { delete(c, closestKeyOf(denial)) }

// Rule returns a sentence about the closest rule, or "" if there is none or no model yet.
func (c Closest) Rule(denial Outcome) string {
	return why.Closest(c[closestKeyOf(denial)], denial.Event)
}
