// Package pcap writes the packets of a trace as pcapng: each once, in the order of
// time, with its journey as a comment.
package pcap

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/text"
)

// The default bounds of a capture.
const (
	DefaultMiB      = 100
	DefaultDuration = 10 * time.Minute
)

const (
	// delay is how long a packet waits for earlier ones, whose journeys may finish later.
	delay = journey.Patience * 3 / 2
	// heldBytes bounds the packets that wait, each of which counts entryBytes more.
	heldBytes  = 64 << 20
	entryBytes = 2 << 10
	// maxTwins bounds the search among packets with the same fingerprint.
	maxTwins = 256
)

// Options says what a capture keeps, and where.
type Options struct {
	// Open is called once a node has agreed to capture, so a refusal leaves no file.
	Open func() (io.WriteCloser, error)
	// Filter keeps the packets of which any step matches. It may be nil.
	Filter *filter.Filter
	// MiB and Duration bound the capture. Neither may be zero.
	MiB      uint32
	Duration time.Duration
}

// Writer follows a [journey.Session] whose selector captures. It takes each update
// before the session does, and then the journeys that the session finishes. It is
// not safe for concurrent use.
type Writer struct {
	options Options
	file    *file
	end     time.Time
	summary Summary

	// packets holds the bytes at the visits of unfinished journeys.
	packets map[visitID]*nodev1.Packet
	// epochs holds each node's latest, for the filter.
	epochs map[string]uint32
	// held is in the order of time, and twins has the same entries by fingerprint.
	held  []*entry
	twins map[fingerprint][]*entry
	bytes int
	full  bool
	// latest holds the entries of the latest journeys by their numbers, for the kernel's drops that come late.
	latest [1 << 10]numbered
}

type numbered struct {
	number int
	*entry
}

type visitID struct {
	node string
	id   uint64
}

// NewWriter returns a Writer that is yet to be started.
func NewWriter(options Options) *Writer {
	return &Writer{
		options: options, summary: Summary{Absent: map[string]bool{}},
		packets: map[visitID]*nodev1.Packet{}, epochs: map[string]uint32{}, twins: map[fingerprint][]*entry{},
	}
}

// Start opens the file, and starts the clock. From then on the file is valid after
// every call, and the Writer must be closed.
func (w *Writer) Start(s client.Selector, now time.Time) error {
	out, err := w.options.Open()
	if err != nil {
		return fmt.Errorf("create the capture: %w", err)
	}
	w.end, w.summary.Payloads = now.Add(w.options.Duration), s.Capture == client.Payloads
	w.file, err = newFile(out, text.Line(s.String()), int64(w.options.MiB)<<20)
	return writeError(err)
}

// Add keeps the packets of an update's events, and notes what the node missed.
func (w *Writer) Add(u client.Update) {
	w.summary.LostEvents += u.Lost()
	if u.Err != nil {
		w.summary.Absent[u.Node] = true
	}
	wanted := make(map[uint64]bool, len(u.Packets))
	for _, e := range u.Events {
		wanted[e.GetVisit()], w.epochs[u.Node] = true, e.GetEpoch()
	}
	for _, p := range u.Packets {
		if wanted[p.GetVisit()] {
			w.packets[visitID{u.Node, p.GetVisit()}] = p
		}
	}
}

// Write takes finished journeys, and writes the packets that have waited long enough.
// Call it a few times a second, even with none.
func (w *Writer) Write(journeys []*journey.Journey, locator func(*journey.Journey) journey.Locator, now time.Time) error {
	for _, j := range journeys {
		e := &entry{time: j.Time(), visits: j.Visits, reply: j.Reply, sentence: j.Sentence(locator(j))}
		e.packet = w.takePacket(e)
		slot := &w.latest[j.Number%len(w.latest)]
		switch {
		case j.Amended && slot.number == j.Number:
			w.amend(slot.entry, e)
		case j.Amended && len(j.Visits) == 1: // The packet had its turn long ago.
		default:
			*slot = numbered{j.Number, w.hold(e)}
		}
	}
	if !w.Done() && now.After(w.end) {
		w.summary.Limit = fmt.Sprintf("its time limit of %v", w.options.Duration)
	}
	return w.release(func(e *entry) bool { return now.Sub(e.time) > delay || w.bytes > heldBytes })
}

// Done reports whether the capture has reached a bound.
func (w *Writer) Done() bool { return w.summary.Limit != "" }

// Close writes the packets that still wait, and closes the file.
func (w *Writer) Close() error {
	return errors.Join(w.release(func(*entry) bool { return true }), writeError(w.file.close()))
}

// Summary says what has been written.
func (w *Writer) Summary() Summary { return w.summary }

// takePacket returns the bytes at one of an entry's visits, and forgets the others'.
func (w *Writer) takePacket(e *entry) (packet *nodev1.Packet) {
	for _, visit := range e.visits {
		id := visitID{visit.Node, visit.Events[0].GetVisit()}
		if p := w.packets[id]; p != nil && (packet == nil || e.showsBetter(visit.Events[0])) {
			packet = p
		}
		delete(w.packets, id)
	}
	return packet
}

// amend adds the kernel's drop to the entry of its packet. A packet that has been written stays
// as it is, and one that the filter passed over gets another turn.
func (w *Writer) amend(e, drop *entry) {
	if e.state == written {
		return
	}
	state, size := e.state, e.size()
	drop.visits = drop.visits[len(drop.visits)-1:]
	if *e = join(e, drop); state == passedOver {
		w.hold(e)
	} else {
		w.bytes += e.size() - size
	}
}

// hold has an entry wait for its turn, and returns the entry that then stands for its packet.
func (w *Writer) hold(e *entry) *entry {
	if whole := w.complete(e); whole != nil {
		return whole
	}
	twins := w.twins[e.fingerprint()]
	w.twins[e.fingerprint()] = append(twins[max(len(twins)-maxTwins, 0):], e)
	at := len(w.held)
	for at > 0 && w.held[at-1].time.After(e.time) {
		at--
	}
	w.held = slices.Insert(w.held, at, e)
	w.bytes += e.size()
	return e
}

func (e *entry) size() int { return entryBytes + len(e.packet.GetData()) }

// complete adds an entry to the other half of its packet, if that is held, and returns the whole or nil.
func (w *Writer) complete(e *entry) *entry {
	for _, other := range w.twins[e.fingerprint()] {
		head, tail := other, e
		if e.continuedBy(other) {
			head, tail = e, other
		} else if !other.continuedBy(e) {
			continue
		}
		w.bytes -= other.size()
		*other = join(head, tail)
		w.bytes += other.size()
		return other
	}
	return nil
}

func (w *Writer) forget(e *entry) {
	w.bytes -= e.size()
	key := e.fingerprint()
	if w.twins[key] = slices.DeleteFunc(w.twins[key], func(other *entry) bool { return other == e }); len(w.twins[key]) == 0 {
		delete(w.twins, key)
	}
}

// release writes the oldest packets for as long as they are due.
func (w *Writer) release(due func(*entry) bool) error {
	for len(w.held) > 0 && due(w.held[0]) {
		e := w.held[0]
		w.held[0], w.held = nil, w.held[1:]
		w.forget(e)
		if w.full || e.time.After(w.end) || !w.matches(e) {
			e.state = passedOver
			continue
		}
		packet := e.packet
		if e.packet, e.state = nil, written; packet == nil {
			w.summary.LostPackets++
			continue
		}
		switch err := w.file.write(e.time, packet, e.comment()); {
		case errors.Is(err, errFull):
			w.full, w.summary.Limit = true, fmt.Sprintf("its size limit of %d MiB", w.options.MiB)
		case err != nil:
			return writeError(err)
		default:
			w.summary.Packets++
			if w.summary.Payloads && len(packet.GetData()) < int(packet.GetLength()) {
				w.summary.Partial++
			}
		}
	}
	return writeError(w.file.ng.Flush())
}

func (w *Writer) matches(e *entry) bool {
	return slices.ContainsFunc(e.visits, func(v journey.Visit) bool {
		return slices.ContainsFunc(v.Events, func(step *nodev1.Event) bool {
			return w.options.Filter.Match(&event.Row{Event: step, Node: v.Node, Epoch: w.epochs[v.Node]})
		})
	})
}

func writeError(err error) error {
	if err != nil {
		return fmt.Errorf("write the capture: %w", err)
	}
	return nil
}

// Summary is what a capture holds, and what it lacks.
type Summary struct {
	Packets  int
	Payloads bool
	// Limit names the bound that ended the capture, if one did.
	Limit string
	// LostEvents counts the steps that nodes could not deliver, and LostPackets
	// the packets that were seen without their bytes.
	LostEvents  uint64
	LostPackets int
	// Partial counts the packets that lack some of their payload, though it was asked for.
	Partial int
	// Absent has the nodes that did not capture all the time.
	Absent map[string]bool
}

// String reads like "3 packets, headers only; cut short by its time limit of 10m0s".
func (s Summary) String() string {
	parts := []string{text.Count(s.Packets, "packet") + ", headers only"}
	if s.Payloads {
		parts[0] = text.Count(s.Packets, "packet") + " with payloads"
	}
	note := func(applies bool, part string) {
		if applies {
			parts = append(parts, part)
		}
	}
	note(s.Limit != "", "cut short by "+s.Limit)
	note(s.LostPackets > 0, "it lacks "+text.Count(s.LostPackets, "packet")+" that a node had no room for")
	note(s.LostEvents > 0, text.Count(s.LostEvents, "event")+" lost, so packets may be missing")
	note(s.Partial > 0, text.Count(s.Partial, "packet")+" captured only in part")
	note(len(s.Absent) > 0, "it may lack packets on "+strings.Join(slices.Sorted(maps.Keys(s.Absent)), ", "))
	return strings.Join(parts, "; ")
}
