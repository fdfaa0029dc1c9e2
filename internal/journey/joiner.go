package journey

import (
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
)

const (
	// Patience is how long a journey waits for its next visit. It covers the
	// agents' batching and the way to the client, not only the packet's flight.
	Patience = time.Second
	// maxTwins bounds the search among twins: unfinished packets with equal headers.
	maxTwins = 256
)

// Joiner joins the events of a trace into journeys. It keeps a bounded number of
// them, and is not safe for concurrent use.
type Joiner struct {
	capacity int
	// journeys is the window of the latest, in order of Number.
	journeys []*Journey
	count    int
	// open holds the unfinished journeys, oldest first.
	open map[packetID][]*Journey
	// requests holds the latest request of each flow, and of each pair of hosts.
	requests map[flow.Flow]*Journey
	nat      *nat
	// growing says that the trace learns of new backends.
	growing bool
	recent  map[string]*recent
	// hidden holds the flows whose replies arrive without being seen to leave.
	hidden map[flow.Flow]bool
	// batch counts the calls of Add.
	batch int
}

// NewJoiner returns a Joiner that keeps the latest capacity journeys.
func NewJoiner(capacity int) *Joiner {
	return &Joiner{
		capacity: max(1, capacity), open: map[packetID][]*Journey{}, requests: map[flow.Flow]*Journey{},
		recent: map[string]*recent{}, hidden: map[flow.Flow]bool{},
	}
}

// Journeys returns those kept, oldest first. The slice is valid until the next Add.
func (j *Joiner) Journeys() []*Journey { return j.journeys }

// Count returns how many journeys there have been, kept or not.
func (j *Joiner) Count() int { return j.count }

// Add takes a batch of a node's trace that arrived at now. It returns the
// journeys that are Finished by it. Between them, Add, Settle and Flush return
// every journey once, and once more if it is Amended.
func (j *Joiner) Add(node string, events []*nodev1.Event, now time.Time) []*Journey {
	var finished []*Journey
	j.batch++
	if j.recent[node] == nil {
		j.recent[node] = new(recent)
	}
	latest := j.recent[node]
	for _, visit := range visits(node, events) {
		journey := j.place(visit, latest)
		if journey == nil {
			continue
		}
		journey.heard = now
		journey.stopped = journey.stopped || visit.last().GetVerdict() == nodev1.Verdict_VERDICT_DROP
		if journey.Finished {
			if journey.Amended = journey.batch != j.batch; journey.Amended {
				finished = append(finished, journey)
			}
			continue
		}
		journey.left = journey.left || visit.Hook == nodev1.Hook_HOOK_POD_EGRESS
		j.relate(journey, visit)
		if e := visit.last(); visit.Hook == nodev1.Hook_HOOK_POD_EGRESS && flow.Translated(e) && !journey.Reply {
			// An ICMP error reaches the Pod with a quote of what the Pod sent.
			journey.sent = j.nat.untranslated(headersOf(e))
			j.requests[journey.sent] = journey
		}
		if journey.whole() {
			finished = j.finish(finished, journey)
		}
		if twins := j.open[journey.packet]; len(twins) > maxTwins {
			finished = j.finish(finished, twins[0])
		}
		if len(j.journeys) > j.capacity {
			finished = j.finish(finished, j.evict())
		}
	}
	return finished
}

// Settle stops waiting for the journeys that have been quiet for Patience, and
// returns them. Call it a few times a second.
func (j *Joiner) Settle(now time.Time) []*Journey {
	var finished []*Journey
	if len(j.hidden) > j.capacity {
		clear(j.hidden)
	}
	for _, twins := range j.open {
		for _, journey := range twins {
			if journey.Reply && !journey.left && now.Sub(journey.heard) >= Patience/2 &&
				!flow.IsICMPError(journey.Packet()) && journey.Visits[0].Hook == nodev1.Hook_HOOK_POD_INGRESS {
				j.hidden[journey.flow.Reverse()] = true
			}
			if now.Sub(journey.heard) >= Patience {
				finished = append(finished, journey)
			}
		}
	}
	slices.SortFunc(finished, func(a, b *Journey) int { return a.Number - b.Number })
	for _, journey := range finished {
		journey.overdue, journey.hidden = true, j.hidden[journey.flow]
		journey.translated = j.nat == nil && journey.request != nil && !journey.request.left
		j.finish(nil, journey)
	}
	return finished
}

// Flush ends the trace and returns the unfinished journeys. One whose packet may
// still be on its way stays Underway.
func (j *Joiner) Flush() []*Journey {
	var rest []*Journey
	for _, journey := range j.journeys {
		if !journey.Finished {
			rest = append(rest, journey)
		}
	}
	j.journeys = nil
	clear(j.open)
	clear(j.requests)
	clear(j.recent)
	return rest
}

// Release frees the events of finished journeys, for a caller that is done with
// them. Such a journey has no Visits, and its methods must not be called.
func Release(finished []*Journey) {
	for _, journey := range finished {
		journey.Visits = nil
	}
}

// visits groups a batch by visit. CPUs may interleave theirs.
func visits(node string, events []*nodev1.Event) []Visit {
	const typicalSteps = 2
	found := make([]Visit, 0, len(events)/typicalSteps)
	var highest uint64
	for len(events) > 0 {
		id, run := events[0].GetVisit(), 1
		for run < len(events) && events[run].GetVisit() == id {
			run++
		}
		// Ids count up, so only one that does not can have come before.
		i := -1
		if id <= highest {
			i = slices.IndexFunc(found, func(v Visit) bool { return v.last().GetVisit() == id })
		}
		if i < 0 {
			i, found = len(found), append(found, Visit{Node: node, Hook: events[0].GetHook()})
		}
		found[i].Events = append(found[i].Events, events[:run]...)
		highest, events = max(highest, id), events[run:]
	}
	return found
}

// place adds the visit to its journey, and returns that. It returns nil for a visit that is no news.
func (j *Joiner) place(visit Visit, latest *recent) *Journey {
	e := visit.last()
	f := j.nat.flowOf(e)
	packet := packetOf(e, f)
	if visit.Hook != nodev1.Hook_HOOK_KERNEL {
		journey := j.join(visit, packet, f)
		latest.add(journey)
		return journey
	}
	switch journey := latest.find(packet); {
	case journey == nil || beforeHooks(e):
		return j.join(visit, packet, f)
	case endsProbe(journey, e):
		return nil
	default:
		journey.Visits = append(journey.Visits, visit)
		return journey
	}
}

// join adds the visit to the oldest unfinished journey that can take it, or to a new one.
func (j *Joiner) join(visit Visit, packet packetID, f flow.Flow) *Journey {
	for _, journey := range j.open[packet] {
		if journey.accepts(visit) {
			journey.Visits = append(journey.Visits, visit)
			slices.SortFunc(journey.Visits, func(a, b Visit) int { return Order(a.Hook) - Order(b.Hook) })
			return journey
		}
	}
	j.count++
	journey := &Journey{Number: j.count, Visits: append(make([]Visit, 0, 2), visit), packet: packet, flow: f, nat: j.nat}
	j.journeys = append(j.journeys, journey)
	j.open[packet] = append(j.open[packet], journey)
	return journey
}

// relate tells requests from replies. Conntrack's direction is not enough: a reply
// that it does not know is judged as a request, and vxlan_ingress only guesses.
func (j *Joiner) relate(journey *Journey, visit Visit) {
	e, f := visit.last(), journey.flow
	tracked := visit.Hook != nodev1.Hook_HOOK_VXLAN_INGRESS && e.GetDirection() == nodev1.Direction_DIRECTION_REPLY
	if journey.Reply || !f.From.Addr.IsValid() || len(journey.Visits) > 1 && !tracked {
		return
	}
	request := j.requests[f.Reverse()]
	if flow.IsICMPError(e) {
		request = j.requests[hosts(f.Reverse())]
		if quoted, ok := flow.Quoted(e); ok {
			// The error may come from a third party, and be about any flow of the two hosts.
			request = j.requests[j.nat.untranslated(quoted.Unnamed())]
		}
	}
	if tracked || request != nil && !opens(e) && j.requests[f] == nil {
		j.forget(journey)
		journey.Reply = true
		if request != nil {
			journey.ReplyTo, journey.request = request.Number, request
		}
		return
	}
	j.requests[f], j.requests[hosts(f)] = journey, journey
}

func (j *Joiner) forget(journey *Journey) {
	for _, f := range [...]flow.Flow{journey.flow, hosts(journey.flow), journey.sent} {
		if j.requests[f] == journey {
			delete(j.requests, f)
		}
	}
}

func (j *Joiner) evict() *Journey {
	oldest := j.journeys[0]
	j.journeys[0] = nil
	j.journeys = j.journeys[1:]
	j.forget(oldest)
	return oldest
}

// finish appends the journey to finished, unless it was finished before.
func (j *Joiner) finish(finished []*Journey, journey *Journey) []*Journey {
	if journey.Finished {
		return finished
	}
	journey.Finished, journey.request, journey.batch = true, nil, j.batch
	twins := slices.DeleteFunc(j.open[journey.packet], func(twin *Journey) bool { return twin == journey })
	if len(twins) == 0 {
		delete(j.open, journey.packet)
	} else {
		j.open[journey.packet] = twins
	}
	return append(finished, journey)
}
