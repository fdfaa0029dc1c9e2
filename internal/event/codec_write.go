package event

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// The field numbers here and in codec_read.go are those of event.proto. A test fails
// if a field is missing.

// appendBatch appends the protobuf encoding of a batch, less any unknown fields.
func appendBatch(b []byte, batch *nodev1.EventBatch) []byte {
	for _, e := range batch.Events {
		b = append(b, eventsTag, 0)
		start := len(b)
		b = endMessage(appendEvent(b, e), start)
	}
	for _, loss := range batch.Losses {
		b = append(b, lossesTag, 0)
		start := len(b)
		b = endMessage(appendVarint(appendVarint(b, 1, loss.Stage), 2, loss.Count), start)
	}
	return appendVarint(b, 3, batch.Backlog)
}

const (
	eventsTag  = 1<<3 | byte(protowire.BytesType)
	lossesTag  = 2<<3 | byte(protowire.BytesType)
	backlogTag = 3<<3 | byte(protowire.VarintType)
)

// endMessage writes the length of b[start:] before it, where one byte was left.
func endMessage(b []byte, start int) []byte {
	var length [binary.MaxVarintLen64]byte
	n := binary.PutUvarint(length[:], uint64(len(b[start:])))
	if n == 1 {
		b[start-1] = length[0]
		return b
	}
	return slices.Replace(b, start-1, start, length[:n]...)
}

func appendEvent(b []byte, e *nodev1.Event) []byte {
	b = appendVarint(b, 1, e.Time)
	b = appendVarint(b, 2, e.Hook)
	b = appendVarint(b, 3, e.Reason)
	b = appendVarint(b, 4, e.Verdict)
	b = appendVarint(b, 5, e.Direction)
	b = appendVarint(b, 6, e.Epoch)
	b = appendVarint(b, 7, e.VpcId)
	b = appendVarint(b, 8, e.EtherType)
	b = appendVarint(b, 9, e.Proto)
	b = appendBytes(b, 10, e.Saddr)
	b = appendBytes(b, 11, e.Daddr)
	b = appendVarint(b, 12, e.Sport)
	b = appendVarint(b, 13, e.Dport)
	b = appendVarint(b, 14, e.IpId)
	b = appendVarint(b, 15, e.FragmentOffset)
	b = appendVarint(b, 16, protowire.EncodeBool(e.MoreFragments))
	b = appendVarint(b, 17, e.TcpSeq)
	b = appendVarint(b, 18, e.TcpFlags)
	b = appendVarint(b, 19, e.IcmpType)
	b = appendVarint(b, 20, e.IcmpCode)
	b = appendVarint(b, 21, e.Length)
	b = appendBytes(b, 22, e.SrcPod)
	b = appendBytes(b, 23, e.DstPod)
	b = appendBytes(b, 24, e.Policy)
	b = appendBytes(b, 25, e.Rule)
	b = appendBytes(b, 26, e.RuleText)
	b = appendBytes(b, 27, e.Note)
	b = appendVarint(b, 28, protowire.EncodeBool(e.PeerUnknown))
	b = appendVarint(b, 29, e.Visit)
	b = appendVarint(b, 30, e.Cause)
	b = appendBytes(b, 31, e.KernelReason)
	b = appendVarint(b, 32, e.Where)
	b = appendBytes(b, 33, e.Interface)
	b = appendVarint(b, 34, e.Count)
	b = appendBytes(b, 35, e.KernelFunction)
	b = appendVarint(b, 36, e.Passage)
	b = appendVarint(b, 37, e.Mtu)
	b = appendVarint(b, 38, e.HandshakeNs)
	b = appendVarint(b, 39, e.QuotedProto)
	b = appendBytes(b, 40, e.QuotedDaddr)
	b = appendVarint(b, 41, e.QuotedSport)
	b = appendVarint(b, 42, e.QuotedDport)
	b = appendBytes(b, 43, e.SrcWorkload)
	b = appendBytes(b, 44, e.DstWorkload)
	b = appendBytes(b, 45, e.Service)
	b = appendBytes(b, 46, e.SrcName)
	b = appendBytes(b, 47, e.DstName)
	b = appendVarint(b, 60, e.RealKind)
	b = appendBytes(b, 61, e.RealAddr)
	b = appendVarint(b, 62, e.RealPort)
	b = appendBytes(b, 75, e.QuotedPod)
	b = appendBytes(b, 90, e.QuotedWorkload)
	b = appendBytes(b, 91, e.QuotedName)
	b = appendBytes(b, 95, e.DnsName)
	b = appendBytes(b, 96, e.DnsType)
	b = appendVarint(b, 120, e.LastTime)
	b = appendVarint(b, 130, e.Digest)
	b = appendBytes(b, 200, e.RuleName)
	b = appendBytes(b, 225, e.NatSaddr)
	b = appendBytes(b, 226, e.NatDaddr)
	b = appendVarint(b, 227, e.NatSport)
	b = appendVarint(b, 228, e.NatDport)
	b = appendBytes(b, 229, e.BackendPod)
	return b
}

func appendVarint[N ~int32 | int64 | uint32 | uint64](b []byte, field uint64, n N) []byte {
	if n == 0 {
		return b
	}
	return binary.AppendUvarint(binary.AppendUvarint(b, field<<3), uint64(n))
}

func appendBytes[S string | []byte](b []byte, field uint64, s S) []byte {
	if len(s) == 0 {
		return b
	}
	b = binary.AppendUvarint(b, field<<3|uint64(protowire.BytesType))
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}
