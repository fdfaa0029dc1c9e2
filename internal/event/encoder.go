package event

import (
	"bytes"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// Encoder writes what [AppendEvent] does, but copies the parts of a line that it
// has written lately. Events must not change once it has seen them. The zero
// value is ready for use.
type Encoder struct {
	last *nodev1.Event
	// The parts of the line of last. clock ends with the point before the nanoseconds.
	clock, flow, tail []byte
	// steps holds a part for each of the latest kinds of step. A flood has few.
	steps [16]stepPart
	next  int
}

type stepPart struct {
	node  string
	event *nodev1.Event
	text  []byte
}

// AppendEvent appends an event of a node as one flat JSON object, without a newline.
func (c *Encoder) AppendEvent(b []byte, node string, e *nodev1.Event) []byte {
	const second, fraction = int64(time.Second), len("000000000Z")
	if e.Time < 0 {
		return AppendEvent(b, node, e)
	}
	if c.last == nil || c.last.Time/second != e.Time/second {
		c.clock = appendTime(append(c.clock[:0], `{"time":"`...), e.Time)
		c.clock = c.clock[:len(c.clock)-fraction]
	}
	if c.last == nil || !sameFlow(c.last, e) {
		c.flow = appendFlow(c.flow[:0], e)
	}
	if c.last == nil || !sameTail(c.last, e) {
		c.tail = appendTail(c.tail[:0], e)
	}
	c.last = e

	b = append(b, c.clock...)
	point := len(b) - 1
	// A leading 1 keeps the zeros, and makes way for the point.
	b = appendNumber(b[:point], "", uint64(second+e.Time%second))
	b[point] = '.'
	b = append(append(b, 'Z'), c.step(node, e)...)
	return append(appendKernel(appendDecision(append(b, c.flow...), e), e), c.tail...)
}

func (c *Encoder) step(node string, e *nodev1.Event) []byte {
	for i := range c.steps {
		part := &c.steps[i]
		if s := part.event; s != nil && s.Reason == e.Reason && s.Hook == e.Hook && s.Verdict == e.Verdict &&
			s.Direction == e.Direction && part.node == node {
			return part.text
		}
	}
	part := &c.steps[c.next]
	c.next = (c.next + 1) % len(c.steps)
	*part = stepPart{node, e, appendStep(part.text[:0], node, e)}
	return part.text
}

// sameFlow compares all that appendFlow reads.
func sameFlow(a, b *nodev1.Event) bool {
	return a.Sport == b.Sport && a.Dport == b.Dport && a.Proto == b.Proto && a.EtherType == b.EtherType && a.Epoch == b.Epoch &&
		bytes.Equal(a.Saddr, b.Saddr) && bytes.Equal(a.Daddr, b.Daddr) && a.SrcPod == b.SrcPod && a.DstPod == b.DstPod &&
		a.SrcWorkload == b.SrcWorkload && a.DstWorkload == b.DstWorkload && a.Service == b.Service && a.SrcName == b.SrcName && a.DstName == b.DstName &&
		a.RealKind == b.RealKind && a.RealPort == b.RealPort && bytes.Equal(a.RealAddr, b.RealAddr) && a.BackendPod == b.BackendPod &&
		a.NatSport == b.NatSport && a.NatDport == b.NatDport && bytes.Equal(a.NatSaddr, b.NatSaddr) && bytes.Equal(a.NatDaddr, b.NatDaddr)
}

// sameTail compares all that appendTail reads.
func sameTail(a, b *nodev1.Event) bool {
	return a.Visit == b.Visit && a.VpcId == b.VpcId && a.Length == b.Length && len(a.Saddr) == len(b.Saddr) && a.EtherType == b.EtherType && a.Digest == b.Digest &&
		a.IpId == b.IpId && a.FragmentOffset == b.FragmentOffset && a.MoreFragments == b.MoreFragments && a.Proto == b.Proto &&
		a.TcpSeq == b.TcpSeq && a.TcpFlags == b.TcpFlags && a.IcmpType == b.IcmpType && a.IcmpCode == b.IcmpCode &&
		a.QuotedPod == b.QuotedPod && a.QuotedWorkload == b.QuotedWorkload && a.QuotedName == b.QuotedName &&
		a.QuotedProto == b.QuotedProto && a.QuotedSport == b.QuotedSport && a.QuotedDport == b.QuotedDport && bytes.Equal(a.QuotedDaddr, b.QuotedDaddr)
}
