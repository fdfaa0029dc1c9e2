//go:build linux

package recorder

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// firstOfKind is how many events of a kind are kept as they are, in each minute.
	firstOfKind = 3
	// An initiator gets assuredKinds in a minute. It gets more, up to mostKinds, while the minute
	// has fewer than crowdedKinds. At fullKinds, those on other nodes no longer get any of their own.
	assuredKinds, mostKinds, crowdedKinds, fullKinds = 4, 128, 2048, 8192

	coarseNote = "sums events of too many kinds to keep apart: their addresses, ports and rules are left out"
)

// folds sums the repeats of events, by kind and minute. A kind is an event without what is particular to its packet.
type folds struct {
	// started splits its minute, so that no sum spans the agent's start.
	started int64
	// windows goes by the time at which each begins.
	windows map[int64]*window
	scratch nodev1.Event
	key     []byte
}

// window is the events of a minute.
type window struct {
	// kinds goes by each kind's encoding.
	kinds map[string]*repeats
	// shares counts the kinds of each share.
	shares map[share]int
}

// share is whose room an event takes: the Pod that opened the flow or, if that is no Pod, what the node's own Pod is sent.
type share struct {
	pod     string
	inbound bool
}

// repeats is what has been seen of a kind. Its sum leaves out the first of them.
type repeats struct {
	seen        int
	count       uint64
	first, last int64
	epoch       uint32
	visit       uint64
}

// add counts an event, and reports whether it is among the first of its kind, which the caller keeps.
// If the event's share is used up, so that it went into a coarse sum, add returns whose that is.
func (f *folds) add(e *nodev1.Event) (first bool, crowder string) {
	// A Pod names its own interfaces, and protobuf refuses text that is not UTF-8.
	e.Interface = strings.ToValidUTF8(e.GetInterface(), "\uFFFD")
	w := f.windowAt(e.GetTime())
	r := w.kinds[string(f.encodeKind(e))]
	coarse := false
	if r == nil {
		if coarse = !w.admit(e); coarse {
			r = w.kinds[string(f.encodeCoarse(e, len(w.kinds) < fullKinds))]
		}
	}
	if r == nil {
		r = &repeats{}
		w.kinds[string(f.key)] = r
	}
	if r.seen++; r.seen <= firstOfKind {
		return true, ""
	}
	if r.count == 0 || e.GetTime() < r.first {
		r.first, r.epoch, r.visit = e.GetTime(), e.GetEpoch(), e.GetVisit()
	}
	r.last, r.count = max(r.last, e.GetTime()), r.count+max(e.GetCount(), 1)
	if coarse {
		_, workload := initiatorOf(e)
		crowder = cmp.Or(workload, shareOf(e).pod)
	}
	return false, crowder
}

func (f *folds) windowAt(at int64) *window {
	start := at - at%int64(time.Minute)
	if at >= f.started {
		start = max(start, f.started)
	}
	if f.windows[start] == nil {
		if f.windows == nil {
			f.windows = map[int64]*window{}
		}
		f.windows[start] = &window{kinds: map[string]*repeats{}, shares: map[share]int{}}
	}
	return f.windows[start]
}

// admit reports whether there is room for the event's kind, and takes it.
func (w *window) admit(e *nodev1.Event) bool {
	s, kinds := shareOf(e), len(w.kinds)
	if kinds >= fullKinds && s.pod != ownPod(e) {
		s = share{ownPod(e), true}
	}
	if used := w.shares[s]; used >= mostKinds || used >= assuredKinds && kinds >= crowdedKinds {
		return false
	}
	w.shares[s]++
	return true
}

func isReply(e *nodev1.Event) bool { return e.GetDirection() == nodev1.Direction_DIRECTION_REPLY }

func initiatorOf(e *nodev1.Event) (pod, workload string) {
	if isReply(e) {
		return e.GetDstPod(), e.GetDstWorkload()
	}
	return e.GetSrcPod(), e.GetSrcWorkload()
}

// ownPod returns the Pod at whose hook the event was made. The kernel's drop does not
// say which end is the node's, so there it prefers the initiator.
func ownPod(e *nodev1.Event) string {
	if initiator, _ := initiatorOf(e); initiator != "" && e.GetHook() == nodev1.Hook_HOOK_KERNEL {
		return initiator
	}
	if e.GetHook() == nodev1.Hook_HOOK_POD_EGRESS {
		return e.GetSrcPod()
	}
	return cmp.Or(e.GetDstPod(), e.GetSrcPod())
}

func shareOf(e *nodev1.Event) share {
	if pod, _ := initiatorOf(e); pod != "" {
		return share{pod: pod}
	}
	return share{ownPod(e), true}
}

// packet is the fields of an event that differ between its repeats.
type packet struct {
	time                                       int64
	visit, count, handshake                    uint64
	epoch, id, seq, length, sport, dport, real uint32
	quotedSport, digest, natSport, natDport    uint32
}

// swap exchanges the fields with those of e.
func (p *packet) swap(e *nodev1.Event) {
	p.time, e.Time = e.Time, p.time
	p.visit, e.Visit = e.Visit, p.visit
	p.count, e.Count = e.Count, p.count
	p.handshake, e.HandshakeNs = e.HandshakeNs, p.handshake
	p.epoch, e.Epoch = e.Epoch, p.epoch
	p.id, e.IpId = e.IpId, p.id
	p.digest, e.Digest = e.Digest, p.digest
	p.seq, e.TcpSeq = e.TcpSeq, p.seq
	p.length, e.Length = e.Length, p.length
	p.quotedSport, e.QuotedSport = e.QuotedSport, p.quotedSport
	// The initiator's port, and an echo's identifier, which is in both.
	hasPorts := policy.Protocol(e.GetProto() & 0xff).HasPorts()
	if !hasPorts || !isReply(e) {
		p.sport, e.Sport = e.Sport, p.sport
		p.natSport, e.NatSport = e.NatSport, p.natSport
	}
	if !hasPorts || isReply(e) {
		p.dport, e.Dport = e.Dport, p.dport
		p.natDport, e.NatDport = e.NatDport, p.natDport
	}
	if e.GetRealKind() == nodev1.RealKind_REAL_KIND_MASQUERADED {
		p.real, e.RealPort = e.RealPort, p.real
	}
}

// encodeKind sets key to the event's kind, and returns it.
func (f *folds) encodeKind(e *nodev1.Event) []byte {
	var p packet
	p.swap(e)
	defer p.swap(e)
	return f.encode(e)
}

// encodeCoarse is encodeKind for a kind that keeps only the decision, the node's own Pod and perhaps the initiator's.
func (f *folds) encodeCoarse(e *nodev1.Event, withInitiator bool) []byte {
	f.scratch = nodev1.Event{
		Hook: e.GetHook(), Reason: e.GetReason(), Verdict: e.GetVerdict(), Direction: e.GetDirection(), VpcId: e.GetVpcId(),
		EtherType: e.GetEtherType(), Policy: e.GetPolicy(), Cause: e.GetCause(), KernelReason: e.GetKernelReason(), Where: e.GetWhere(),
		Note: coarseNote,
	}
	initiator, _ := initiatorOf(e)
	keeps := func(pod string) bool { return pod != "" && (pod == ownPod(e) || withInitiator && pod == initiator) }
	if keeps(e.GetSrcPod()) {
		f.scratch.SrcPod, f.scratch.SrcWorkload = e.GetSrcPod(), e.GetSrcWorkload()
	}
	if keeps(e.GetDstPod()) {
		f.scratch.DstPod, f.scratch.DstWorkload = e.GetDstPod(), e.GetDstWorkload()
	}
	// Frames that are not IP have no kinds but their EtherType, which the sender picks.
	if len(e.GetSaddr()) == 0 {
		f.scratch.EtherType = 0
	}
	return f.encode(&f.scratch)
}

func (f *folds) encode(e *nodev1.Event) []byte {
	// It fails only for text that is not UTF-8.
	f.key, _ = proto.MarshalOptions{}.MarshalAppend(f.key[:0], e)
	return f.key
}

// open returns the sums of every window.
func (f *folds) open() (sums []*nodev1.Event) {
	for _, w := range f.windows {
		sums = w.appendSums(sums)
	}
	return sums
}

// close forgets the windows that ended by a time, and returns their sums.
func (f *folds) close(by int64) (sums []*nodev1.Event) {
	for _, start := range slices.Sorted(maps.Keys(f.windows)) {
		// A window far ahead is from before the clock was set back.
		if end := start - start%int64(time.Minute) + int64(time.Minute); end <= by || start > by+int64(2*time.Minute) {
			sums = f.windows[start].appendSums(sums)
			delete(f.windows, start)
		}
	}
	return sums
}

func (w *window) appendSums(sums []*nodev1.Event) []*nodev1.Event {
	for kind, r := range w.kinds {
		if sum := new(nodev1.Event); r.count > 0 && proto.Unmarshal([]byte(kind), sum) == nil {
			sum.Time, sum.LastTime, sum.Count, sum.Epoch, sum.Visit = r.first, r.last, r.count, r.epoch, r.visit
			sums = append(sums, sum)
		}
	}
	return sums
}
