//go:build linux

package pipeline

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// Names says what the programs' numbers stand for. It is asked about each visit
// as that leaves the ring buffer, so it must be quick, safe for concurrent use,
// and return strings that it already holds. What it does not know is empty.
// See [Ends] for the names of more than Pods.
type Names interface {
	// Epoch returns the node's current epoch.
	Epoch() uint32
	// PodOf returns NAMESPACE/NAME of the Pod that an endpoint id was given to.
	PodOf(endpoint uint32) string
	// PodAt returns NAMESPACE/NAME of the Pod that owns an address.
	PodAt(vpcID uint32, addr netip.Addr) string
	// Rule describes a rule of a set or, with index bpf.NoRule, a set or layer
	// in which no rule decided. It should know a set for a while after the
	// programs last used it.
	Rule(set uint64, index uint16) Decision
}

// Decision names what decided a step. The fields are those of an Event.
type Decision struct {
	Policy, Rule, RuleText, Note string
	// Cause is needed only where it is neither the rule nor the lack of one, such
	// as for a layer that fails closed.
	Cause    nodev1.EventCause
	RuleName string
	// Allows is set for a rule that allows, and DeniesPods for one that denies Pods by a selector.
	// Only those act otherwise on a peer whose Pod is not known yet.
	Allows, DeniesPods bool
}

// maxPaths is how many paths a namer remembers before it starts over.
const maxPaths = 4096

// namer turns the programs' visits into ones that carry names, which then stay
// true however long they wait in a queue or in the history.
type namer struct {
	names     Names
	ends      *endNamer
	diagnoser func(Fault) Decision
	// paths is keyed by the numbers in a path's steps.
	paths map[string]*visit.Path
	key   []byte
	steps []visit.Step
}

func newNamer(names Names, diagnoser func(Fault) Decision) *namer {
	return &namer{names: names, ends: newEndNamer(names), diagnoser: diagnoser}
}

func (n *namer) name(r *visit.Record, raw *bpf.Visit, wall int64) {
	r.Traces, r.HeaderID, r.Monotonic = raw.Traces, raw.IpId, raw.TimeNs
	r.Visit = visit.Visit{
		Time:           wall,
		Path:           n.path(raw),
		Epoch:          raw.Epoch,
		VpcID:          raw.VpcId,
		TCPSeq:         raw.TcpSeq,
		Length:         raw.Length,
		Sport:          bpf.SwapPort(raw.Sport),
		Dport:          bpf.SwapPort(raw.Dport),
		EtherType:      raw.EtherType,
		IPID:           cmp.Or(raw.FragmentId, uint32(raw.IpId)),
		Digest:         raw.Digest,
		Saddr:          raw.Src,
		Daddr:          raw.Dst,
		FragmentOffset: raw.FragmentOffset,
		Hook:           uint8(raw.Hook),
		Direction:      uint8(raw.Direction),
		Proto:          raw.Proto,
		TCPFlags:       raw.TcpFlags,
		ICMPType:       raw.IcmpType,
		ICMPCode:       raw.IcmpCode,
		// A frame can claim to be IP and end before its header does.
		IsIP:          raw.Src != bpf.Address{} || raw.Dst != bpf.Address{},
		MoreFragments: raw.MoreFragments != 0,
		PeerUnknown:   raw.PeerUnknown != 0,
	}
	v := &r.Visit
	var elapsed [len(raw.Steps)]uint32
	for i := range raw.StepCount {
		elapsed[i] = raw.Steps[i].ElapsedNs
	}
	v.Elapsed = elapsed
	v.HandshakeMicros, v.Quote, v.NAT = raw.HandshakeUs, n.quote(raw), n.nat(raw)

	v.Src = n.end(raw, raw.Hook == bpf.HookPodEgress, v.IsIP, raw.Src)
	v.Dst = n.end(raw, raw.Hook == bpf.HookPodIngress, v.IsIP, raw.Dst)
	v.Service = n.ends.service(v, raw.Dialled.Addr, raw.Dialled.Port)

	// Nearly every flow is direct. That is news only where the node itself might have been the sender.
	kind := nodev1.RealKind(raw.Real.Kind)
	if kind != nodev1.RealKind_REAL_KIND_DIRECT ||
		raw.Hook == bpf.HookPodIngress && nodev1.Direction(raw.Direction) == nodev1.Direction_DIRECTION_REQUEST && (v.Src == nil || v.Src.Pod == "") {
		v.RealKind = uint8(kind)
	}
	if raw.Real.Addr.Addr().IsValid() {
		v.RealAddr, v.RealPort = raw.Real.Addr, bpf.SwapPort(raw.Real.Port)
	}
}

func etherTypeOf(addr netip.Addr) uint16 {
	if addr.Is4() {
		return event.EtherTypeIPv4
	}
	return event.EtherTypeIPv6
}

// end names one end. The hook's own end is the interface's owner, whatever
// address the packet claims. A masqueraded peer goes by its real address.
func (n *namer) end(raw *bpf.Visit, own, isIP bool, addr bpf.Address) *trace.End {
	switch {
	case own:
		return n.ends.own(raw.Endpoint)
	case raw.Real.Kind == bpf.PeerMasqueraded:
		return n.ends.peer(raw.Endpoint, raw.VpcId, raw.Real.Addr)
	case isIP:
		return n.ends.peer(raw.Endpoint, raw.VpcId, addr)
	}
	return nil
}

// isMidStream reports whether a TCP packet that is no SYN was judged as a new flow.
// A step tells that it was: audit also flags the flows that conntrack knows.
func isMidStream(raw *bpf.Visit) bool {
	if !event.ContinuesTCP(uint32(raw.Proto), uint32(raw.FragmentOffset), uint32(raw.TcpFlags)) {
		return false
	}
	for i := range raw.StepCount {
		if s := &raw.Steps[i]; s.IsEvent != 0 {
			kind := event.LookupReason(uint32(s.Reason)).Kind
			if kind.Admits() || kind == event.Deny && nodev1.Verdict(s.Verdict) == nodev1.Verdict_VERDICT_DROP {
				return true
			}
		}
	}
	return false
}

// isLostReply reports whether the packet answers a flow that conntrack had no room for.
func isLostReply(raw *bpf.Visit) bool {
	for i := range raw.StepCount {
		if trace.Reason(raw.Steps[i].Reason) == trace.ConntrackLost {
			return true
		}
	}
	return false
}

// repeatsDefer reports whether a step names the rule of an earlier one that passed the flow on.
func repeatsDefer(raw *bpf.Visit, step uint8) bool {
	for i := range step {
		s := &raw.Steps[i]
		if s.Set == raw.Steps[step].Set && s.Rule == raw.Steps[step].Rule && event.LookupReason(uint32(s.Reason)).Kind == event.Defer {
			return true
		}
	}
	return false
}

// path returns a visit's named steps. It allocates only for steps that it has not
// seen under the same names.
func (n *namer) path(raw *bpf.Visit) *visit.Path {
	n.key, n.steps = n.key[:0], n.steps[:0]
	midStream, lostReply := isMidStream(raw), isLostReply(raw)
	if midStream {
		n.key = append(n.key, 0)
	}
	if raw.PeerAwaited != 0 {
		n.key = append(n.key, 1)
	}
	for i := range raw.StepCount {
		s := &raw.Steps[i]
		n.key = binary.NativeEndian.AppendUint16(n.key, uint16(s.Reason))
		n.key = append(n.key, byte(s.Verdict), s.IsEvent)
		var d Decision
		if s.Set != 0 {
			n.key = binary.NativeEndian.AppendUint64(n.key, s.Set)
			n.key = binary.NativeEndian.AppendUint16(n.key, s.Rule)
			d = n.names.Rule(s.Set, s.Rule)
		}
		reason := event.LookupReason(uint32(s.Reason))
		cause := reason.CauseOf(event.Decision{
			Policy: d.Policy, Rule: d.Rule, Cause: d.Cause, MidStream: midStream, LostReply: lostReply,
			PeerAwaited: raw.PeerAwaited != 0 && (d.DeniesPods || d.Allows && reason.Kind == event.Defer),
			PassedOn:    reason.Kind.Admits() && repeatsDefer(raw, i),
		})
		if trace.Reason(s.Reason) == trace.Refused {
			// The node's Services cannot explain the refusal of a flow that the hook itself has translated.
			// A Pod's answer to itself arrives with that undone already.
			if d = (Decision{Cause: refusalCause(raw)}); raw.Nat.Daddr == 0 && raw.Real.Kind != bpf.PeerVpcBackend {
				d = n.diagnose(refusal(raw))
			}
			cause = d.Cause
			n.key = append(n.key, byte(cause))
		}
		n.steps = append(n.steps, visit.Step{
			Reason: uint32(s.Reason), Verdict: nodev1.Verdict(s.Verdict), Cause: cause, Ordinary: s.IsEvent != 0,
			Policy: d.Policy, Rule: d.Rule, RuleName: d.RuleName, RuleText: d.RuleText, Note: d.Note,
		})
	}
	if path := n.paths[string(n.key)]; path != nil && slices.Equal(path.Steps(), n.steps) {
		return path
	}
	if n.paths == nil || len(n.paths) >= maxPaths {
		n.paths = make(map[string]*visit.Path)
	}
	path := visit.NewPath(slices.Clone(n.steps))
	n.paths[string(n.key)] = path
	return path
}
