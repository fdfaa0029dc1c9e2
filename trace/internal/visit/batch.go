package visit

import (
	"net/netip"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	// A batch is full at this many bytes, far below gRPC's 4 MiB for a message.
	batchBytes = 64 << 10
	// eventBytes is about what an event takes on the wire, besides its text.
	eventBytes = 100
)

// Batch builds messages out of the same memory, again and again. The zero value
// is empty.
type Batch struct {
	message nodev1.EventBatch
	// events[:len(message.Events)] are in use.
	events []*event
	losses [3]nodev1.Loss
	bytes  int
}

type event struct {
	nodev1.Event
	saddr, daddr, realAddr, quotedDaddr [16]byte
	natSaddr, natDaddr                  [4]byte
}

// Add appends an event for each of the visit's selected steps that keep accepts.
func (b *Batch) Add(v *Visit, steps Steps, keep func(*nodev1.Event) bool) {
	for i := range v.Path.steps {
		if steps == Ordinary && !v.Path.steps[i].Ordinary {
			continue
		}
		if len(b.events) == len(b.message.Events) {
			b.events = append(b.events, new(event))
		}
		e := b.events[len(b.message.Events)]
		e.set(v, i)
		if keep(&e.Event) {
			b.message.Events = append(b.message.Events, &e.Event)
			b.bytes += eventBytes + len(e.SrcPod) + len(e.DstPod) + len(e.Policy) + len(e.RuleName) + len(e.RuleText) + len(e.Note) +
				len(e.SrcWorkload) + len(e.DstWorkload) + len(e.SrcName) + len(e.DstName) + len(e.Service) + len(e.BackendPod)
		}
	}
}

// Lose adds to the batch's count of the events lost at a stage.
func (b *Batch) Lose(stage nodev1.LossStage, count uint64) {
	if count == 0 {
		return
	}
	loss := &b.losses[stage-1]
	if loss.Count == 0 {
		b.message.Losses = append(b.message.Losses, loss)
	}
	loss.Stage = stage
	loss.Count += count
}

// Empty reports whether the batch has neither events nor losses.
func (b *Batch) Empty() bool { return len(b.message.Events)+len(b.message.Losses) == 0 }

// Full reports whether it is time to send the batch.
func (b *Batch) Full() bool { return b.bytes >= batchBytes }

// Flush calls send, which must not keep the message, and empties the batch.
func (b *Batch) Flush(send func(*nodev1.EventBatch) error) error {
	err := send(&b.message)
	for _, loss := range b.message.Losses {
		loss.Count = 0
	}
	b.message.Events, b.message.Losses, b.bytes = b.message.Events[:0], b.message.Losses[:0], 0
	return err
}

func (e *event) set(v *Visit, step int) {
	s := &v.Path.steps[step]
	e.Event = nodev1.Event{
		Time:           v.Time + int64(v.Elapsed[step]),
		Hook:           nodev1.Hook(v.Hook),
		Reason:         s.Reason,
		Verdict:        s.Verdict,
		Direction:      nodev1.Direction(v.Direction),
		Epoch:          v.Epoch,
		VpcId:          v.VpcID,
		EtherType:      uint32(v.EtherType),
		Proto:          uint32(v.Proto),
		Sport:          uint32(v.Sport),
		Dport:          uint32(v.Dport),
		IpId:           v.IPID,
		Digest:         v.Digest,
		FragmentOffset: uint32(v.FragmentOffset),
		MoreFragments:  v.MoreFragments,
		TcpSeq:         v.TCPSeq,
		TcpFlags:       uint32(v.TCPFlags),
		IcmpType:       uint32(v.ICMPType),
		IcmpCode:       uint32(v.ICMPCode),
		Length:         v.Length,
		Service:        v.Service,
		Policy:         s.Policy,
		Rule:           s.Rule,
		RuleName:       s.RuleName,
		RuleText:       s.RuleText,
		Cause:          s.Cause,
		Note:           s.Note,
		PeerUnknown:    v.PeerUnknown,
		Visit:          v.ID,
		RealKind:       nodev1.RealKind(v.RealKind),
		RealPort:       uint32(v.RealPort),
	}
	e.SrcPod, e.SrcWorkload, e.SrcName = namesOf(v.Src)
	e.DstPod, e.DstWorkload, e.DstName = namesOf(v.Dst)
	if trace.Reason(s.Reason) == trace.Connected {
		e.HandshakeNs = uint64(v.HandshakeMicros) * uint64(time.Microsecond)
	}
	if q := v.Quote; q != nil {
		e.QuotedProto, e.QuotedDaddr = uint32(q.Proto), put(&e.quotedDaddr, q.Daddr.Addr())
		e.QuotedPod, e.QuotedWorkload, e.QuotedName = namesOf(q.To)
		e.QuotedSport, e.QuotedDport, e.Mtu = uint32(q.Sport), uint32(q.Dport), uint32(q.MTU)
	}
	if n := v.NAT; n != nil {
		e.natSaddr, e.natDaddr = n.Saddr, n.Daddr
		e.NatSaddr, e.NatDaddr, e.NatSport, e.NatDport = e.natSaddr[:], e.natDaddr[:], uint32(n.Sport), uint32(n.Dport)
		e.BackendPod, _, _ = namesOf(n.Backend)
	}
	if l := s.Lookup; l != nil {
		e.DnsName, e.DnsType = l.Name, l.Type
	}
	if d := s.Drop; d != nil {
		e.KernelReason, e.KernelFunction, e.Interface = d.Reason, d.Function, d.Interface
		e.Where, e.Passage, e.Count, e.Mtu = d.Where, d.Passage, d.Count, d.MTU
	}
	if addr := v.RealAddr.Addr(); addr.IsValid() {
		e.RealAddr = put(&e.realAddr, addr)
	}
	if v.IsIP {
		e.Saddr, e.Daddr = put(&e.saddr, PacketAddr(v.Saddr)), put(&e.daddr, PacketAddr(v.Daddr))
	}
}

// put returns the 4 or 16 bytes of an address, which it keeps in room.
func put(room *[16]byte, addr netip.Addr) []byte {
	*room = addr.As16()
	return room[len(room)-addr.BitLen()/8:]
}

func namesOf(end *trace.End) (pod, workload, name string) {
	if end == nil {
		return "", "", ""
	}
	return end.Pod, end.Workload, end.Name
}
