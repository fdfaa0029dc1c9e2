package event

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// readBatch decodes a batch. It reports false for damage or for a field of a newer
// agent, and the caller then leaves the batch to the protobuf runtime.
func readBatch(b []byte, batch *nodev1.EventBatch) bool {
	const typicalEvent = 80
	*batch = nodev1.EventBatch{Events: make([]*nodev1.Event, 0, len(b)/typicalEvent)}
	var r reader
	for len(b) > 0 && !r.failed {
		message, size := protowire.ConsumeBytes(b[1:])
		if b[0] == backlogTag {
			var n uint64
			n, size = protowire.ConsumeVarint(b[1:])
			batch.Backlog = nodev1.Backlog(n) //nolint:gosec // Protobuf cuts a number down to the width of its field.
		}
		switch {
		case size < 0:
			return false
		case b[0] == backlogTag:
		case b[0] == eventsTag:
			batch.Events = append(batch.Events, r.event(message))
		case b[0] == lossesTag:
			loss := new(nodev1.Loss)
			batch.Losses, r.failed = append(batch.Losses, loss), proto.Unmarshal(message, loss) != nil
		default:
			return false
		}
		b = b[1+size:]
	}
	return !r.failed
}

type reader struct {
	// last holds the latest text or address that each field had.
	last   nodev1.Event
	failed bool
}

//nolint:gosec // Protobuf cuts a number down to the width of its field.
func (r *reader) event(b []byte) *nodev1.Event {
	e := new(nodev1.Event)
	for at := 0; at < len(b); {
		var tag, n uint64
		tag, at = varint(b, at)
		if n, at = varint(b, at); at > len(b) {
			r.failed = true
			break
		}
		switch tag {
		case 1 << 3:
			e.Time = int64(n)
		case 2 << 3:
			e.Hook = nodev1.Hook(n)
		case 3 << 3:
			e.Reason = uint32(n)
		case 4 << 3:
			e.Verdict = nodev1.Verdict(n)
		case 5 << 3:
			e.Direction = nodev1.Direction(n)
		case 6 << 3:
			e.Epoch = uint32(n)
		case 7 << 3:
			e.VpcId = uint32(n)
		case 8 << 3:
			e.EtherType = uint32(n)
		case 9 << 3:
			e.Proto = uint32(n)
		case 12 << 3:
			e.Sport = uint32(n)
		case 13 << 3:
			e.Dport = uint32(n)
		case 14 << 3:
			e.IpId = uint32(n)
		case 15 << 3:
			e.FragmentOffset = uint32(n)
		case 16 << 3:
			e.MoreFragments = n != 0
		case 17 << 3:
			e.TcpSeq = uint32(n)
		case 18 << 3:
			e.TcpFlags = uint32(n)
		case 19 << 3:
			e.IcmpType = uint32(n)
		case 20 << 3:
			e.IcmpCode = uint32(n)
		case 21 << 3:
			e.Length = uint32(n)
		case 28 << 3:
			e.PeerUnknown = n != 0
		case 29 << 3:
			e.Visit = n
		case 30 << 3:
			e.Cause = nodev1.EventCause(n)
		case 32 << 3:
			e.Where = nodev1.Place(n)
		case 34 << 3:
			e.Count = n
		case 120 << 3:
			e.LastTime = int64(n)
		case 130 << 3:
			e.Digest = uint32(n)
		case 36 << 3:
			e.Passage = nodev1.Passage(n)
		case 37 << 3:
			e.Mtu = uint32(n)
		case 38 << 3:
			e.HandshakeNs = n
		case 39 << 3:
			e.QuotedProto = uint32(n)
		case 41 << 3:
			e.QuotedSport = uint32(n)
		case 42 << 3:
			e.QuotedDport = uint32(n)
		case 60 << 3:
			e.RealKind = nodev1.RealKind(n)
		case 62 << 3:
			e.RealPort = uint32(n)
		case 227 << 3:
			e.NatSport = uint32(n)
		case 228 << 3:
			e.NatDport = uint32(n)
		default:
			if tag&7 != uint64(protowire.BytesType) || n > uint64(len(b)-at) {
				r.failed = true
				return e
			}
			r.setBytes(e, tag>>3, b[at:at+int(n)])
			at += int(n)
		}
	}
	return e
}

// varint returns the number at b[at] and where it ends, which is past the end of
// b if there is none.
func varint(b []byte, at int) (n uint64, end int) {
	for shift := uint(0); at < len(b) && shift < 64; shift += 7 {
		c := b[at]
		at++
		n |= uint64(c&0x7f) << shift
		if c < 0x80 && (shift < 63 || c < 2) {
			return n, at
		}
	}
	return 0, len(b) + 1
}

func (r *reader) setBytes(e *nodev1.Event, field uint64, value []byte) {
	switch field {
	case 10:
		e.Saddr = shared(&r.last.Saddr, value)
	case 11:
		e.Daddr = shared(&r.last.Daddr, value)
	case 22:
		e.SrcPod = r.text(&r.last.SrcPod, value)
	case 23:
		e.DstPod = r.text(&r.last.DstPod, value)
	case 24:
		e.Policy = r.text(&r.last.Policy, value)
	case 25:
		e.Rule = r.text(&r.last.Rule, value)
	case 26:
		e.RuleText = r.text(&r.last.RuleText, value)
	case 27:
		e.Note = r.text(&r.last.Note, value)
	case 31:
		e.KernelReason = r.text(&r.last.KernelReason, value)
	case 33:
		e.Interface = r.text(&r.last.Interface, value)
	case 35:
		e.KernelFunction = r.text(&r.last.KernelFunction, value)
	case 40:
		e.QuotedDaddr = shared(&r.last.QuotedDaddr, value)
	case 43:
		e.SrcWorkload = r.text(&r.last.SrcWorkload, value)
	case 44:
		e.DstWorkload = r.text(&r.last.DstWorkload, value)
	case 45:
		e.Service = r.text(&r.last.Service, value)
	case 46:
		e.SrcName = r.text(&r.last.SrcName, value)
	case 47:
		e.DstName = r.text(&r.last.DstName, value)
	case 61:
		e.RealAddr = shared(&r.last.RealAddr, value)
	case 75:
		e.QuotedPod = r.text(&r.last.QuotedPod, value)
	case 90:
		e.QuotedWorkload = r.text(&r.last.QuotedWorkload, value)
	case 91:
		e.QuotedName = r.text(&r.last.QuotedName, value)
	case 95:
		e.DnsName = r.text(&r.last.DnsName, value)
	case 96:
		e.DnsType = r.text(&r.last.DnsType, value)
	case 200:
		e.RuleName = r.text(&r.last.RuleName, value)
	case 225:
		e.NatSaddr = shared(&r.last.NatSaddr, value)
	case 226:
		e.NatDaddr = shared(&r.last.NatDaddr, value)
	case 229:
		e.BackendPod = r.text(&r.last.BackendPod, value)
	default:
		r.failed = true
	}
}

func (r *reader) text(last *string, value []byte) string {
	if *last != string(value) {
		*last = string(value)
		r.failed = r.failed || !utf8.Valid(value)
	}
	return *last
}

func shared(last *[]byte, value []byte) []byte {
	if !bytes.Equal(*last, value) {
		*last = slices.Clip(bytes.Clone(value))
	}
	return *last
}
