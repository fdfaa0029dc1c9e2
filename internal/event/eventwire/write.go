package eventwire

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// The field numbers here and in read.go are those of event.proto. A test fails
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
		b = endMessage(appendNumber(appendNumber(b, 1, loss.Stage), 2, loss.Count), start)
	}
	return b
}

const (
	eventsTag = 1<<3 | byte(protowire.BytesType)
	lossesTag = 2<<3 | byte(protowire.BytesType)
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
	b = appendNumber(b, 1, e.Time)
	b = appendNumber(b, 2, e.Hook)
	b = appendNumber(b, 3, e.Reason)
	b = appendNumber(b, 4, e.Verdict)
	b = appendNumber(b, 5, e.Direction)
	b = appendNumber(b, 6, e.Epoch)
	b = appendNumber(b, 7, e.VpcId)
	b = appendNumber(b, 8, e.EtherType)
	b = appendNumber(b, 9, e.Proto)
	b = appendBytes(b, 10, e.Saddr)
	b = appendBytes(b, 11, e.Daddr)
	b = appendNumber(b, 12, e.Sport)
	b = appendNumber(b, 13, e.Dport)
	b = appendNumber(b, 14, e.IpId)
	b = appendNumber(b, 15, e.FragmentOffset)
	b = appendNumber(b, 16, protowire.EncodeBool(e.MoreFragments))
	b = appendNumber(b, 17, e.TcpSeq)
	b = appendNumber(b, 18, e.TcpFlags)
	b = appendNumber(b, 19, e.IcmpType)
	b = appendNumber(b, 20, e.IcmpCode)
	b = appendNumber(b, 21, e.Length)
	b = appendBytes(b, 22, e.SrcPod)
	b = appendBytes(b, 23, e.DstPod)
	b = appendBytes(b, 24, e.Policy)
	b = appendBytes(b, 25, e.Rule)
	b = appendBytes(b, 26, e.RuleText)
	b = appendBytes(b, 27, e.Note)
	b = appendNumber(b, 28, protowire.EncodeBool(e.PeerUnknown))
	b = appendNumber(b, 29, e.Visit)
	return b
}

func appendNumber[N ~int32 | int64 | uint32 | uint64](b []byte, field uint64, n N) []byte {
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
