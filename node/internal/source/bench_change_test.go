//go:build linux

package source

import (
	"errors"
	"fmt"
	"net/netip"
	goruntime "runtime"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// BenchmarkTargetOneChange times a change from its decoded watch event until the
// kernel's maps have it. It finds the Pods' veths as the agent does.
func BenchmarkTargetOneChange(b *testing.B) {
	full, tenth := newFleetAgent(b, fullFleet), newFleetAgent(b, fullFleet/10)
	goruntime.GC()
	for _, change := range []struct {
		name string
		do   func(*fleetAgent) time.Duration
	}{
		{"a Pod starts elsewhere", (*fleetAgent).addPod},
		{"a local Pod's labels change", func(a *fleetAgent) time.Duration { return a.relabelPod(localPod(1)) }},
		{"a policy selects new peers in one namespace", func(a *fleetAgent) time.Duration {
			return a.admit(func(team int) *metav1.LabelSelector { return matching(policy.NamespaceNameLabel, teamName(team)) })
		}},
		{"a policy selects new peers by namespace label", func(a *fleetAgent) time.Duration {
			return a.admit(func(team int) *metav1.LabelSelector { return matching("division", fmt.Sprint("division-", team/5)) })
		}},
		{"a policy selects new peers in any namespace", func(a *fleetAgent) time.Duration {
			return a.admit(func(int) *metav1.LabelSelector { return &metav1.LabelSelector{} })
		}},
		{"a Service loses a backend", (*fleetAgent).dropBackend},
		{"a Node joins", (*fleetAgent).addNode},
		{"a Pod starts elsewhere, just after a veth has changed", func(a *fleetAgent) time.Duration {
			a.interfaces.Invalidate()
			return a.addPod()
		}},
	} {
		bench.Row{
			Name: "One change among 170,000 Pods, against 17,000: " + change.name, Unit: "ms", Rounds: 31,
			Subject: full.sample(change.do), Reference: tenth.sample(change.do), Target: bench.AtMost(2),
		}.Run(b)
	}
	for _, change := range []struct {
		name         string
		machine, pod func(*fleetAgent) time.Duration
	}{
		{"it is added", (*fleetAgent).addMachine, (*fleetAgent).addPod},
		{"its labels change", (*fleetAgent).relabelMachine, func(a *fleetAgent) time.Duration { return a.relabelPod(replicas + 1) }},
	} {
		bench.Row{
			Name: "One of 40,000 machines, against one of 170,000 Pods on another node: " + change.name, Unit: "ms", Rounds: 101,
			Subject: full.sample(change.machine), Reference: full.sample(change.pod), Target: bench.AtMost(1.25),
		}.Run(b)
	}
}

// fleetAgent is the source and the enforcer of localNode, on real maps.
type fleetAgent struct {
	b          *testing.B
	fleet      fleet
	node       *rig.Node
	interfaces veth.Cache
	feeds      map[policy.Kind]*feed
	// changes makes each change a new one.
	changes int
	// quarantined has the names of those that quarantine has last taken the label from.
	quarantined map[string]bool
}

func newFleetAgent(b *testing.B, f fleet) *fleetAgent {
	a := &fleetAgent{b: b, fleet: f, node: rig.New(b, localNode, rig.Options{}), feeds: map[policy.Kind]*feed{}, quarantined: map[string]bool{}}
	a.node.Do(func() error { return addVeths(b, f) })

	c := &cluster{node: localNode}
	objects := newMirror(len(c.kinds()), func(update Update) {
		for _, object := range update.Put {
			a.node.Enforcer.Put(object)
		}
	})
	for _, k := range c.kinds() {
		feed, g := &feed{cluster: c, kind: k, mirror: objects}, f.generators(policy.KindExternalWorkload)[k.name]
		records := make([]entry, g.count)
		for i := range records {
			var err error
			if records[i], err = feed.entry(g.make(i)); err != nil {
				b.Fatal(err)
			}
		}
		objects.replace(k.name, records, "1")
		a.feeds[k.name] = feed
	}
	a.node.Do(func() error { return a.node.Enforcer.SyncInterfaces(&a.interfaces) })
	if state := a.node.Enforcer.State(); state.Entries["sg_membership_map"] != f.pods()+f.machines() || len(state.Endpoints) != localPods || len(state.Waiting)+len(state.Problems) > 0 {
		b.Fatalf("%d endpoints, %d waiting, entries %v, problems %v", len(state.Endpoints), len(state.Waiting), state.Entries, state.Problems)
	}
	return a
}

func (a *fleetAgent) sample(change func(*fleetAgent) time.Duration) func() float64 {
	return func() float64 {
		a.changes++
		return change(a).Seconds() * 1e3
	}
}

// change fails unless what observe reads from the kernel has changed.
func (a *fleetAgent) change(kind policy.Kind, object runtime.Object, observe func() uint64) (took time.Duration) {
	before := observe()
	a.node.Do(func() error {
		began := time.Now()
		err := errors.Join(a.feeds[kind].Update(object), a.node.Enforcer.SyncInterfaces(&a.interfaces))
		took = time.Since(began)
		return err
	})
	if problems := a.node.Enforcer.State().Problems; observe() == before || len(problems) > 0 {
		a.b.Fatalf("a change of a %s did not reach the maps; problems: %v", kind, problems)
	}
	return took
}

func kernelAddr(addr string) uint32 { return bpf.FromAddr(netip.MustParseAddr(addr)) }

func memberKey(addr string) bpf.VpcAddr {
	return bpf.VpcAddr{VpcId: uint32(policy.DefaultVpcID), Addr: kernelAddr(addr)}
}

// classOf observes zero for an address that the kernel does not know.
func (a *fleetAgent) classOf(addr string) func() uint64 {
	return func() uint64 {
		var member bpf.Member
		_ = a.node.Datapath.SgMembershipMap.Lookup(memberKey(addr), &member)
		return member.ClassId
	}
}

// addPod adds a replica to a workload that local rules admit.
func (a *fleetAgent) addPod() time.Duration {
	n, pod := a.fleet.pods()+a.changes, a.fleet.pod(replicas+1)
	pod.Name, pod.Status = fmt.Sprint("new-", n), corev1.PodStatus{PodIP: podAddr(n)}
	return a.change(policy.KindPod, pod, a.classOf(podAddr(n)))
}

// addMachine adds a machine to the workload of addPod.
func (a *fleetAgent) addMachine() time.Duration {
	n, machine := a.fleet.machines()+a.changes, fleetMachine(1)
	machine.Name, machine.Spec.Addresses = fmt.Sprint("new-", n), []string{machineAddr(n)}
	machine.Labels[corev1.LabelHostname] = machine.Name
	return a.change(policy.KindExternalWorkload, machine, a.classOf(machineAddr(n)))
}

// quarantine moves a Pod or a machine out from under a policy, and back the next time.
func (a *fleetAgent) quarantine(object *metav1.ObjectMeta) {
	if a.quarantined[object.Name] = !a.quarantined[object.Name]; a.quarantined[object.Name] {
		object.Labels["app"] = "quarantined"
	}
}

func (a *fleetAgent) relabelPod(n int) time.Duration {
	pod := a.fleet.pod(n)
	a.quarantine(&pod.ObjectMeta)
	return a.change(policy.KindPod, pod, a.classOf(podAddr(n)))
}

func (a *fleetAgent) relabelMachine() time.Duration {
	machine := fleetMachine(1)
	a.quarantine(&machine.ObjectMeta)
	return a.change(policy.KindExternalWorkload, machine, a.classOf(machineAddr(1)))
}

// admit has the policy over 11 local Pods admit a workload that no rule has named.
func (a *fleetAgent) admit(namespaces func(team int) *metav1.LabelSelector) time.Duration {
	app := 20*appsPerTeam + a.changes
	p := a.fleet.policy(policiesPerTeam - 1)
	p.Spec.Ingress[0].From[1] = networkingv1.NetworkPolicyPeer{PodSelector: matching("app", appName(app)), NamespaceSelector: namespaces(app / appsPerTeam)}
	return a.change(policy.KindNetworkPolicy, p, a.classOf(podAddr(app*replicas)))
}

func (a *fleetAgent) dropBackend() time.Duration {
	slice := fleetSlice(a.changes)
	slice.Endpoints = slice.Endpoints[1:]
	key := bpf.ServiceKey{Addr: kernelAddr(nthAddr(96, a.changes)), Proto: uint8(policy.TCP), Port: bpf.SwapPort(80)}
	return a.change(policy.KindEndpointSlice, slice, func() uint64 {
		var service bpf.Service
		_ = a.node.Datapath.ServiceMap.Lookup(key, &service)
		return uint64(service.Backends)
	})
}

func (a *fleetAgent) addNode() time.Duration {
	n := int(a.fleet)*nodesPerTeam + a.changes
	return a.change(policy.KindNode, fleetNode(n), func() uint64 {
		value, _ := a.node.Datapath.NodeAddrMap.LookupBytes(kernelAddr(nthAddr(200, n)))
		return uint64(len(value))
	})
}
