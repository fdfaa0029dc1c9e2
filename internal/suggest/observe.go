package suggest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// The ports that Linux hands to clients by default, and the end of those that it never does.
const (
	firstEphemeral = 32768
	lastEphemeral  = 60999
	lastPrivileged = 1023
)

// sighting is the part of a flow that one Pod's rules see. Flows that differ only
// in their source port are one sighting.
type sighting struct {
	pod policy.PodName
	dir policy.Direction
	// peer is the address that was dialled, or that dialled. peerPod is who had it then.
	peer    netip.Addr
	peerPod policy.PodName
	port    reach.Port
	sender  policy.Sender
	// external is the name of the ExternalWorkload or remote Pod that had the address, if that is known.
	external string
}

func (f sighting) compare(o sighting) int {
	return cmp.Or(cmp.Compare(f.pod, o.pod), cmp.Compare(f.dir, o.dir), cmp.Compare(f.peerPod, o.peerPod),
		f.peer.Compare(o.peer), f.port.Compare(o.port), cmp.Compare(f.sender, o.sender), cmp.Compare(f.external, o.external))
}

// sight returns what the rules of one direction see of a flow.
func sight(f flow.Flow, dir policy.Direction) sighting {
	own, peer := f.Ends(dir)
	q := f.Query(dir)
	return sighting{own.Pod, dir, peer.Addr, peer.Pod, reach.Port{Protocol: f.Protocol, Number: q.Port}, q.Sender, peer.ExternalName()}
}

// pick is a backend that a sighting's flow to a Service got.
type pick struct {
	sighting
	backend netip.AddrPort
}

// fate is a set of flags for what happened to the connections of a sighting.
type fate uint8

const (
	passed fate = 1 << iota
	dropped
	// backwards marks what looks like the reply of a connection that was not tracked.
	backwards
	// unreadable marks packets that are not IP, or have no ports to judge.
	unreadable
)

// Traffic is what was observed. It grows with the distinct flows, not with the
// events. The zero value is empty.
type Traffic struct {
	// Since and Until, if set, have earlier and later events ignored.
	Since, Until time.Time

	flows map[sighting]fate
	// picks is what became of the flows to each backend that kube-proxy was seen to pick.
	picks map[pick]fate
	// owners holds the workload of each Pod that the events name with one.
	owners      map[policy.PodName]policy.Workload
	first, last time.Time
	lost        uint64
	// open counts the connections that came from conntrack.
	open int
	// gaps says what could not be read.
	gaps []string
}

// Gap notes that some of the traffic could not be read. The suggestion says so.
func (t *Traffic) Gap(format string, args ...any) {
	t.gaps = append(t.gaps, fmt.Sprintf(format, args...))
}

// mark records a fate. backend is zero unless the flow is known to have got one.
func (t *Traffic) mark(f sighting, backend netip.AddrPort, what fate) {
	if t.flows == nil {
		t.flows, t.picks = map[sighting]fate{}, map[pick]fate{}
	}
	t.flows[f] |= what
	if f.dir == policy.Egress && backend.IsValid() {
		t.picks[pick{f, backend}] |= what
	}
}

// Seen returns the period from the first traffic that was read to the last. It is zero if there was none.
func (t *Traffic) Seen() client.Period { return client.Period{Since: t.first, Until: t.last} }

// saw notes that the traffic reaches to a time.
func (t *Traffic) saw(at time.Time) {
	if t.first.IsZero() || at.Before(t.first) {
		t.first = at.UTC()
	}
	if at.After(t.last) {
		t.last = at.UTC()
	}
}

func (t *Traffic) addEvent(e *nodev1.Event) {
	at := time.Unix(0, e.GetTime())
	if time.Unix(0, max(e.GetTime(), e.GetLastTime())).Before(t.Since) || !t.Until.IsZero() && !at.Before(t.Until) {
		return
	}
	t.saw(at)
	what := fateOf(e)
	dir, atPod := flow.Side(e)
	if what == 0 || !atPod || e.GetDirection() == nodev1.Direction_DIRECTION_REPLY {
		return
	}
	opened := flow.Of(e)
	t.noteOwner(opened.From)
	t.noteOwner(opened.To)
	f := sight(opened, dir)
	switch {
	case what == unreadable || !f.peer.IsValid() || f.port.Protocol.HasPorts() && f.port.Number == 0:
		f, what = sighting{pod: f.pod, dir: f.dir}, unreadable
	case looksBackwards(e), e.GetCause() == nodev1.EventCause_EVENT_CAUSE_UNTRACKED_REPLY:
		what = backwards
	}
	t.mark(f, opened.Backend, what)
}

func (t *Traffic) noteOwner(end flow.End) {
	if end.Workload == "" {
		return
	}
	if t.owners == nil {
		t.owners = map[policy.PodName]policy.Workload{}
	}
	t.owners[end.Pod] = end.Workload
}

// fateOf is zero for a step that says nothing of what policy should admit: one
// that decides nothing, a forged source, or a packet with nowhere to go.
func fateOf(e *nodev1.Event) fate {
	switch event.ReasonOf(e).Kind {
	case event.Admit, event.AdmitUntracked:
		return passed
	case event.Deny, event.Revoke:
		if e.GetVerdict() == nodev1.Verdict_VERDICT_DROP {
			return dropped
		}
		return passed
	case event.Unreadable:
		if e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT {
			return unreadable
		}
	default:
	}
	return 0
}

// looksBackwards reports whether a server spoke first. The programs take the
// first packet that they see for the request, even in the middle of a connection.
func looksBackwards(e *nodev1.Event) bool {
	switch protocol := policy.Protocol(e.GetProto() & 0xff); {
	case !protocol.HasPorts() || e.GetDport() < firstEphemeral:
		return false
	case protocol == policy.TCP:
		return !event.IsSYN(e.GetTcpFlags()) && e.GetSport() < firstEphemeral
	}
	return e.GetSport() <= lastPrivileged
}

// Nodes is live nodes, or a recording of them.
type Nodes interface {
	History(context.Context, client.EventQuery) client.Results[*nodev1.EventBatch]
	Dump(context.Context, *nodev1.DumpMapRequest) client.Results[*maptable.Table]
}

// ReadNodes adds the events that the nodes have kept, and the connections that
// are open on them. It fails only if no node answers.
func (t *Traffic) ReadNodes(ctx context.Context, nodes Nodes, m *policy.Model) error {
	history := nodes.History(ctx, client.EventQuery{Since: t.Since})
	if err := history.Err(); err != nil {
		return err
	}
	for _, failure := range history.Failures() {
		t.Gap("events are missing: %v", failure)
	}
	for _, node := range history.Answers() {
		for _, e := range node.Value.GetEvents() {
			t.addEvent(e)
		}
		for _, loss := range node.Value.GetLosses() {
			t.lost += loss.GetCount()
		}
	}
	t.readConnections(ctx, nodes, m)
	return ctx.Err()
}

func (t *Traffic) readConnections(ctx context.Context, nodes Nodes, m *policy.Model) {
	dumps := nodes.Dump(ctx, reach.ConntrackRequest())
	for _, failure := range dumps.Failures() {
		t.Gap("open connections are missing: %v", failure)
	}
	for _, c := range reach.Connections(m, dumps.Values()...) {
		t.addConnection(c)
	}
}

func (t *Traffic) addConnection(c reach.Connection) {
	t.open++
	for _, dir := range policy.Directions() {
		f := sight(c.At(dir), dir)
		// An entry has no TCP flags, so it does not overrule an event that had.
		switch {
		case f.pod == "" || !c.SeenAt(dir) || t.flows[f]&backwards != 0:
		case c.Protocol.HasPorts() && f.port.Number >= firstEphemeral && c.From.Port <= lastPrivileged:
			t.mark(f, c.Backend, backwards)
		default:
			t.mark(f, c.Backend, passed)
		}
	}
}

// ReadLog adds a flow log, plain or gzipped. Files may come in any order, and
// overlap. Lines that are cut off or damaged are skipped, and noted under name.
func (t *Traffic) ReadLog(name string, r io.Reader) error {
	gaps, err := event.ReadLog(r, func(_ string, e *nodev1.Event) { t.addEvent(e) })
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	t.lost += gaps.Lost
	t.gaps = append(t.gaps, gaps.Flaws(name)...)
	return nil
}
