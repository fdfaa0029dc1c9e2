//go:build linux

package node_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// experiment is a scene's objects with some of them audited.
type experiment struct {
	audited []policy.Object
	// removed holds what got the label, as it was without.
	removed []policy.Object
	// wholeNode is set when it is the node that is audited, and everything is removed.
	wholeNode bool
}

// newExperiment audits a random third of the policy objects, Namespaces and
// Pods, or the node. It knows nothing of how the model treats audit.
func newExperiment(s *scene) experiment {
	label := func(labels map[string]string) map[string]string {
		labels = maps.Clone(labels)
		labels[v1alpha1.LabelAudit] = "true"
		return labels
	}
	x := experiment{wholeNode: s.oneIn(8)}
	gone := map[policy.Ref]bool{}
	for _, object := range s.objects {
		if _, isNode := object.(*policy.Node); !x.wholeNode && s.oneIn(3) || isNode && x.wholeNode {
			gone[object.Ref()] = true
			switch o := object.(type) {
			case *policy.NetworkACL:
				object = changed(o, func(o *policy.NetworkACL) { o.Audit = true })
			case *policy.SecurityGroup:
				object = changed(o, func(o *policy.SecurityGroup) { o.Audit = true })
			case *policy.NetworkPolicy:
				object = changed(o, func(o *policy.NetworkPolicy) { o.Audit = true })
			case *policy.ClusterPolicy:
				object = changed(o, func(o *policy.ClusterPolicy) { o.Audit = true })
			case *policy.AccessPolicy:
				object = changed(o, func(o *policy.AccessPolicy) { o.Audit = true })
			case *policy.Namespace:
				object = changed(o, func(o *policy.Namespace) { o.Labels = label(o.Labels) })
			case *policy.Pod:
				object = changed(o, func(o *policy.Pod) { o.Labels = label(o.Labels) })
			case *policy.Node:
				object = changed(o, func(o *policy.Node) { o.Audit = x.wholeNode })
			}
		}
		x.audited = append(x.audited, object)
	}
	for ref := range gone {
		x.removed = append(x.removed, s.model.Get(ref))
	}
	return x
}

func changed[O any](object *O, change func(*O)) *O {
	duplicate := *object
	change(&duplicate)
	return &duplicate
}

// delivers judges a flow with the audited things taken off its Pod. The Pod's
// peers stay in their groups, since other groups' rules may name those.
func (x experiment) delivers(s *scene, pod *policy.Pod, dir policy.Direction, flow policy.Query) bool {
	if x.wholeNode {
		return true
	}
	byTenant := false
	m, bare := policy.NewModel(s.objects...), changed(pod, func(p *policy.Pod) { p.Groups = slices.Clone(p.Groups) })
	for _, object := range x.removed {
		switch o := object.(type) {
		case *policy.NetworkACL:
			for _, subnet := range s.model.Subnets {
				if subnet.ACL == o.Name {
					m.Put(changed(subnet, func(subnet *policy.Subnet) { subnet.ACL = "" }))
				}
			}
		case *policy.SecurityGroup:
			bare.Groups = slices.DeleteFunc(bare.Groups, func(name string) bool { return name == o.Name })
		case *policy.NetworkPolicy, *policy.ClusterPolicy, *policy.AccessPolicy:
			m.Delete(o.Ref())
		case *policy.Namespace, *policy.Pod:
			if o.Ref() == pod.Ref() || o.Ref() == (policy.Ref{Kind: policy.KindNamespace, Name: pod.Name.Namespace()}) {
				byTenant = true
			}
		}
	}
	if !byTenant {
		return m.Evaluate(bare, dir, flow).Allowed()
	}
	// A tenant's label only adds to what passes, for each backend of a Service by itself.
	with := m.Evaluator(bare, dir)
	without := m.Enforcing(bare, dir, slices.DeleteFunc(m.Layers(bare, dir), func(l policy.Layer) bool { return l.Kind == policy.LayerNetworkPolicy })...)
	deniesTo := func(backend netip.AddrPort) bool {
		flow.Backend = backend
		return !with.Evaluate(flow).Allowed() && !without.Evaluate(flow).Allowed()
	}
	if target, _ := m.Target(flow); len(target.Backends) > 0 {
		return !slices.ContainsFunc(target.Backends, deniesTo)
	}
	return !deniesTo(netip.AddrPort{})
}

// flagged returns a visit's audit verdicts by a layer.
func flagged(visit rig.Visit) []verdict {
	visit.Steps = slices.DeleteFunc(slices.Clone(visit.Steps), func(s rig.Step) bool { return s.Verdict != nodev1.Verdict_VERDICT_AUDIT || !s.IsEvent })
	return observed(visit)
}

func TestAuditDeliversAsRemovalAndFlagsWhatEnforcingWouldDrop(t *testing.T) {
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{ConntrackEntries: 16})
	var (
		s       scene
		x       experiment
		audited *policy.Model
	)
	seen, packets := map[string]int{}, *propertyPackets/5
	for sent := range packets {
		if sent%(packetsPerScene/2) == 0 {
			s = newScene(rand.New(rand.NewPCG(*propertySeed+1, uint64(sent))))
			x = newExperiment(&s)
			node.Apply(x.audited...)
			audited = policy.NewModel(x.audited...)
			audited.AuditPodLabels = true
		}
		node.SetTraced(sent%2 == 0)
		pod, dir, flow := s.flow()
		visit := firstVisit(node, pod, dir, flow, s.port())

		delivered := x.delivers(&s, pod, dir, flow)
		var want []verdict
		if enforced := s.model.Evaluate(pod, dir, flow); delivered && !enforced.Allowed() {
			want = expected(*enforced.Denial())
			seen[want[0].reason.String()]++
			seen[string(firstOf(enforced.Denial().By).Kind)]++
		}
		reference := audited.Evaluate(audited.Pods[pod.Name], dir, flow)
		var audits []verdict
		if reference.Outcome == policy.Audited {
			audits = expected(*reference.Denial())
		}
		if denies(visit) == delivered || !slices.Equal(flagged(visit), want) || reference.Allowed() != delivered || !slices.Equal(audits, want) {
			t.Fatalf("seed %d, packet %d: %s of %s, %+v\nwant delivered=%t and the flags %+v\nsteps: %+v\nevaluator: %+v",
				*propertySeed, sent, dir, pod.Name, flow, delivered, want, visit.Steps, reference)
		}
		seen[fmt.Sprintf("delivered: %t, flagged: %t", delivered, want != nil)]++
	}
	t.Log(seen)
	for _, key := range []string{
		trace.ACLDrop.String(), trace.SGDrop.String(), trace.AdminDrop.String(), trace.NetpolDrop.String(), trace.BaselineDrop.String(),
		string(policy.KindAccessControlPolicy), "delivered: true, flagged: false", "delivered: false, flagged: false",
	} {
		if seen[key] < packets/1000 {
			t.Errorf("only %d packets met %q", seen[key], key)
		}
	}
}

// isFlagged checks that the frame got through with this audit verdict.
func (t trip) isFlagged(reason trace.Reason) {
	t.w.t.Helper()
	t.passes()
	if !slices.ContainsFunc(t.steps, func(s rig.Step) bool {
		return s.Reason == reason && s.Verdict == nodev1.Verdict_VERDICT_AUDIT && s.IsEvent
	}) {
		t.w.t.Fatalf("passed without the audit verdict %q: %+v", reason, t.steps)
	}
}

func TestAuditModeOpensPolicyAndAChainedPodsSourceCheck(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		b.group(admits(policy.TCP, 80) + sealed)
		allowed, denied := a.dial(b, policy.TCP, 80).open(), a.dial(b, policy.TCP, 81)
		denied.begin().stopsArriving(trace.SGDrop)

		b.node.SwitchMode(true)
		denied.begin().isFlagged(trace.SGDrop)
		denied.reply().passes(trace.ConntrackHit)
		for key, entry := range b.entries() {
			equal(w, "audited", entry.Audited != 0, slices.Contains([]uint16{key.Sport, key.Dport}, bpf.SwapPort(81)))
		}
		a.send(b, large(denied.packet(), 9).Fragments(fragmentSize)[1]).isFlagged(trace.L4UnreadableDrop)
		if w.vpc == policy.DefaultVpc {
			b.receive(notIP()).isFlagged(trace.NotIPv4Drop)
			b.emit(allowed.packet().Frame()).isFlagged(trace.SourceAddressDrop)
		} else {
			b.emit(allowed.packet().Frame()).stopsLeaving(trace.SourceAddressDrop)
		}

		b.node.Restart()
		w.apply()
		equal(w, "audit mode after a restart", b.node.Epochs.BreakGlass().IsZero(), false)
		denied.request().isFlagged(trace.SGDrop)

		b.node.SwitchMode(false)
		denied.reply().stopsLeaving(trace.ConntrackRevoked)
		allowed.reply().passes()
	})
}

func TestAuditingNodeFlagsAnEnforcedDenialBeforeAnAuditedOne(t *testing.T) {
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{})
	pod := &policy.Pod{Name: "t/a", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.2")}, Groups: []string{"sealed"}}
	objects := []policy.Object{
		pod, sealedGroup(), &policy.Node{Name: localNode, Audit: true},
		&policy.Subnet{Name: "s", Vpc: policy.DefaultVpc, CIDR: netip.MustParsePrefix("10.0.1.0/24"), ACL: "trial"},
		&policy.NetworkACL{Name: "trial", Vpc: policy.DefaultVpc, Audit: true, Rules: sealedGroup().Rules},
	}
	node.Apply(objects...)
	flow := policy.Query{Peer: netip.MustParseAddr("192.0.2.9"), Protocol: policy.TCP, Port: 80}
	got := flagged(firstVisit(node, pod, policy.Egress, flow, 40000))
	if want := expected(*policy.NewModel(objects...).Evaluate(pod, policy.Egress, flow).Denial()); !slices.Equal(got, want) {
		t.Errorf("the kernel flags %+v, and the evaluator %+v", got, want)
	}
}
