//go:build linux

package pipeline

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// byAddress names each Pod after its address.
type byAddress struct{ Names }

func (byAddress) PodOf(uint32) string                    { return "self" }
func (byAddress) PodAt(_ uint32, addr netip.Addr) string { return "at/" + addr.String() }

func TestMasqueradedPeerIsNamedByItsRealSource(t *testing.T) {
	raw := bpf.Visit{
		Hook: bpf.HookPodIngress, EtherType: event.EtherTypeIPv4, Proto: 6, StepCount: 1,
		Src: bpf.AddressOf(netip.MustParseAddr("192.0.2.1")), Dst: bpf.AddressOf(web),
		Real: bpf.RealPeer{Kind: bpf.PeerMasqueraded, Addr: bpf.AddressOf(db), Port: bpf.SwapPort(4000)},
	}
	var record visit.Record
	newNamer(byAddress{}, nil).name(&record, &raw, 0)
	var got flow.End
	new(visit.Batch).Add(&record.Visit, visit.All, func(e *nodev1.Event) bool {
		got = flow.Of(e).From
		return true
	})
	if got.String() != "at/"+db.String() || got.AddrPort() != netip.AddrPortFrom(db, 4000) {
		t.Errorf("the source is %+v, want %s:4000", got, db)
	}
}

func TestKindsOfRealPeerHaveTheProgramsNumbers(t *testing.T) {
	for want, peer := range map[string]bpf.RealPeer{
		"own_node": {Kind: bpf.PeerOwnNode}, "masqueraded": {Kind: bpf.PeerMasqueraded},
		"backend": {Kind: bpf.PeerBackend}, "untranslated": {Kind: bpf.PeerUntranslated},
		"vpc_backend": {Kind: bpf.PeerVpcBackend}, "outside": {Kind: bpf.PeerOutside},
	} {
		if got := event.RealKindName(nodev1.RealKind(peer.Kind)); got != want {
			t.Errorf("%s reads as %q", want, got)
		}
	}
}

func TestRefusalNamesItsCauseAndTheQuotedPod(t *testing.T) {
	const tcp, udp = 6, 17
	router, n := netip.MustParseAddr("192.0.2.1"), newNamer(byAddress{}, nil)
	for _, c := range []struct {
		from              netip.Addr
		proto, kind, code uint8
		want              nodev1.EventCause
	}{
		{db, udp, 3, 3, nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING},
		{db, tcp, 3, 3, nodev1.EventCause_EVENT_CAUSE_REJECTED},
		{router, udp, 3, 3, nodev1.EventCause_EVENT_CAUSE_REJECTED},
		{router, tcp, 3, 13, nodev1.EventCause_EVENT_CAUSE_REJECTED},
		{router, tcp, 3, 1, nodev1.EventCause_EVENT_CAUSE_UNREACHABLE},
		{router, tcp, 11, 0, nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED},
	} {
		raw := bpf.Visit{
			Hook: bpf.HookPodIngress, Direction: 2, EtherType: event.EtherTypeIPv4, Proto: 1, IcmpType: c.kind, IcmpCode: c.code,
			Src: bpf.AddressOf(c.from), Dst: bpf.AddressOf(web), StepCount: 1,
		}
		raw.Quote.Daddr, raw.Quote.Dport, raw.Quote.Proto = bpf.AddressOf(db), bpf.SwapPort(53), c.proto
		raw.Steps[0].Reason, raw.Steps[0].IsEvent = 722, 1
		var record visit.Record
		n.name(&record, &raw, 0)
		var got *nodev1.Event
		new(visit.Batch).Add(&record.Visit, visit.Ordinary, func(e *nodev1.Event) bool { got = e; return true })
		if to := flow.Of(got).To; got.GetCause() != c.want || string(to.Pod) != "at/"+db.String() || to.Port != 53 {
			t.Errorf("%+v: got %s for a flow to %+v", c, got.GetCause(), to)
		}
		if !record.Visit.Denied() {
			t.Error("admitted flows could push the refusal out of the history")
		}
	}
}

func TestResetOfAVpcBackendIsNotBlamedOnItsService(t *testing.T) {
	const noBackends = nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS
	n := newNamer(byAddress{}, func(Fault) Decision { return Decision{Cause: noBackends} })
	raw := bpf.Visit{Hook: bpf.HookPodIngress, Direction: 2, Proto: 6, Src: bpf.AddressOf(db), Dst: bpf.AddressOf(web), StepCount: 1}
	setReason(&raw.Steps[0].Reason, trace.Refused)
	if got := n.path(&raw).Steps()[0].Cause; got != noBackends {
		t.Errorf("an untranslated flow was refused for %s", got)
	}
	raw.Real.Kind = bpf.PeerVpcBackend
	if got := n.path(&raw).Steps()[0].Cause; got == noBackends {
		t.Error("the Service is said to have no backend, though one answered")
	}
}

// tierRules has one set, whose rules are these.
type tierRules struct{ byAddress }

const (
	denyPods = iota
	denyRange
	accept
	pass
)

func (tierRules) Rule(_ uint64, index uint16) Decision {
	d := Decision{Policy: "ClusterNetworkPolicy/guard", Allows: index == accept, DeniesPods: index == denyPods}
	if index != bpf.NoRule {
		d.Rule, d.RuleName = strconv.Itoa(int(index)), "r"
	}
	return d
}

// setReason fills a field whose type the package bpf does not export.
func setReason[R ~uint16](field *R, reason trace.Reason) { *field = R(reason) }

func TestStepsOfATierTellAPassAndAnAwaitedPeerFromARule(t *testing.T) {
	n := newNamer(tierRules{}, nil)
	for _, c := range []struct {
		reason  trace.Reason
		rule    uint16
		awaited uint8
		// want has the causes of the step and of the admission after it, and the step's words.
		want string
	}{
		{trace.AdminDrop, denyPods, 0, "rule: in the Admin tier, ingress rule 0 (r) of ClusterNetworkPolicy guard denies it"},
		{trace.AdminDrop, denyPods, 1, "peer_awaited: in the Admin tier, ingress rule 0 (r) of ClusterNetworkPolicy guard may select the peer, which the node did not know"},
		{trace.BaselineDrop, denyRange, 1, "rule: in the Baseline tier, ingress rule 1 (r) of ClusterNetworkPolicy guard denies it"},
		{trace.ConntrackRevoked, denyPods, 0, "rule: its flow is revoked, since ingress rule 0 (r) of ClusterNetworkPolicy guard denies it"},
		{trace.AdminAccept, accept, 1, "rule rule: "},
		{trace.AdminPass, accept, 1, "peer_awaited passed_on: rule 2 (r) of ClusterNetworkPolicy guard cannot accept a peer that the node does not know"},
		{trace.AdminPass, pass, 1, "rule passed_on: rule 3 (r) of ClusterNetworkPolicy guard passes it on"},
		{trace.BaselinePass, bpf.NoRule, 0, "no_rule passed_on: no rule of ClusterNetworkPolicy guard matches"},
	} {
		raw := bpf.Visit{Hook: bpf.HookPodIngress, Src: bpf.AddressOf(db), Dst: bpf.AddressOf(web), PeerAwaited: c.awaited, StepCount: 2}
		raw.Steps[0].Set, raw.Steps[0].Rule = 1, c.rule
		raw.Steps[1] = raw.Steps[0]
		setReason(&raw.Steps[0].Reason, c.reason)
		setReason(&raw.Steps[1].Reason, trace.ConntrackInstall)
		words := event.PassedOn
		if event.LookupReason(uint32(c.reason)).Kind.Drops() {
			raw.StepCount, words = 1, event.Clause
		}
		var record visit.Record
		n.name(&record, &raw, 0)
		var causes, said []string
		new(visit.Batch).Add(&record.Visit, visit.All, func(e *nodev1.Event) bool {
			causes, said = append(causes, event.CauseName(e.GetCause())), append(said, words(e))
			return true
		})
		if got := strings.Join(causes, " ") + ": " + said[0]; got != c.want {
			t.Errorf("%s:\n got %q\nwant %q", c.reason, got, c.want)
		}
	}
}
