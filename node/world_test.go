//go:build linux

package node_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// The specs of groups that most stories need.
const (
	noRules       = " "
	admitsNothing = "ingress: []"
	admitsAll     = "ingress: [{}]"
	// sealed lets a Pod open nothing either, so whatever it sends is a reply.
	sealed = ", egress: []"
)

// admits returns the spec of a group with one ingress rule. Port 0 names no port.
func admits(protocol policy.Protocol, port uint16) string {
	if port == 0 || !protocol.HasPorts() {
		return fmt.Sprintf("ingress: [{protocol: %s}]", protocol)
	}
	return fmt.Sprintf("ingress: [{protocol: %s, ports: [{port: %d}]}]", protocol, port)
}

// world is the cluster of one story. Each Pod has a Subnet of its own, and no
// policy until it is given a group or an ACL.
type world struct {
	t     *testing.T
	nodes []*rig.Node
	vpc   string
	pods  []*pod
}

type pod struct {
	w    *world
	name string
	node *rig.Node
	vpc  string
	addr netip.Addr
	// groupSpec and aclSpec are empty while the layer is not attached.
	groupSpec, aclSpec string
}

// ways names the two ways through the hooks, by whether a trace is armed. A
// trace turns lanes off, so only the untraced way is the one that production takes.
func ways() map[string]bool { return map[string]bool{"traced": true, "untraced": false} }

// bothWays runs a test in parallel with itself, with options for each of ways.
func bothWays(t *testing.T, opts rig.Options, test func(*testing.T, rig.Options)) {
	t.Helper()
	t.Parallel()
	for way, traced := range ways() {
		t.Run(way, func(t *testing.T) {
			opts := opts
			opts.Untraced = !traced
			test(t, opts)
		})
	}
}

// everywhere tells a story about two Pods eight times: on one node and across
// two, chained and in an overlay, traced and untraced.
func everywhere(t *testing.T, story func(w *world, a, b *pod)) {
	t.Helper()
	t.Parallel()
	nodes := []*rig.Node{rig.New(t, localNode, rig.Options{}), rig.New(t, remoteNode, rig.Options{})}
	for _, vpc := range []string{policy.DefaultVpc, "blue"} {
		for i, where := range []string{"one node", "two nodes"} {
			for way, traced := range ways() {
				t.Run(vpc+" on "+where+" "+way, func(t *testing.T) {
					for _, node := range nodes {
						node.Lend(t)
						node.Forget()
						node.SetTraced(traced)
					}
					w := &world{t: t, nodes: nodes[:i+1], vpc: vpc}
					story(w, w.add("a", nodes[0], "10.0.1.2"), w.add("b", nodes[i], "10.0.2.2"))
				})
			}
		}
	}
}

// onOneNode tells a story about two chained Pods twice: traced and untraced.
func onOneNode(t *testing.T, opts rig.Options, story func(w *world, a, b *pod)) {
	t.Helper()
	bothWays(t, opts, func(t *testing.T, opts rig.Options) { story(oneNode(t, opts)) })
}

// oneNode returns a world of two chained Pods.
func oneNode(t *testing.T, opts rig.Options) (w *world, a, b *pod) {
	t.Helper()
	t.Parallel()
	node := rig.New(t, localNode, opts)
	w = &world{t: t, nodes: []*rig.Node{node}, vpc: policy.DefaultVpc}
	return w, w.add("a", node, "10.0.1.2"), w.add("b", node, "10.0.2.2")
}

// add starts the Pod NAME/NAME in the world's Vpc.
func (w *world) add(name string, node *rig.Node, addr string) *pod {
	w.t.Helper()
	p := &pod{w: w, name: name, node: node, vpc: w.vpc, addr: netip.MustParseAddr(addr)}
	w.pods = append(w.pods, p)
	w.apply()
	return p
}

// remove deletes a Pod.
func (w *world) remove(old *pod) {
	w.t.Helper()
	w.pods = slices.DeleteFunc(w.pods, func(p *pod) bool { return p == old })
	w.apply()
}

// replace gives a Pod's address to a new Pod, in one change.
func (w *world) replace(old *pod, name string) *pod {
	w.t.Helper()
	w.pods = slices.DeleteFunc(w.pods, func(p *pod) bool { return p == old })
	return w.add(name, old.node, old.addr.String())
}

func (w *world) apply() {
	w.t.Helper()
	objects := w.objects()
	for _, node := range w.nodes {
		node.Apply(objects...)
	}
}

func (w *world) objects() []policy.Object {
	w.t.Helper()
	var text strings.Builder
	object := func(kind, name, spec string) {
		fmt.Fprintf(&text, "---\n{apiVersion: juneau.loutres.me/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}\n", kind, name, spec)
	}
	object("Vpc", "blue", "")
	object("Vpc", "red", "")
	for i, name := range []string{localNode, remoteNode} {
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Node, metadata: {name: %s}, status: {addresses: [{type: InternalIP, address: 192.0.2.%d}]}}\n", name, i+1)
	}
	for _, p := range w.pods {
		subnet := fmt.Sprintf("vpc: %s, cidr: %s", p.vpc, netip.PrefixFrom(p.addr, 24).Masked())
		annotations := fmt.Sprintf("juneau.loutres.me/subnet: %s, juneau.loutres.me/address: %s", p.name, p.addr)
		if p.aclSpec != "" {
			object("NetworkACL", p.name, "vpc: "+p.vpc+", "+p.aclSpec)
			subnet += ", networkACL: " + p.name
		}
		if p.groupSpec != "" {
			object("SecurityGroup", p.name, "vpc: "+p.vpc+", "+p.groupSpec)
			annotations += ", juneau.loutres.me/security-groups: " + p.name
		}
		object("Subnet", p.name, subnet)
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %[1]s, annotations: {%s}}, spec: {nodeName: %s}}\n", p.name, annotations, p.node.Name)
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(text.String()))
	w.check(err)
	return bundle.Objects
}

func (w *world) age(d time.Duration) {
	w.t.Helper()
	for _, node := range w.nodes {
		node.Age(d)
	}
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func equal[T comparable](w *world, what string, got, want T) {
	w.t.Helper()
	if got != want {
		w.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (p *pod) id() policy.PodName { return policy.NewPodName(p.name, p.name) }

// group puts the Pod into a group of its name, with that spec.
func (p *pod) group(spec string) {
	p.w.t.Helper()
	p.groupSpec = spec
	p.w.apply()
}

// acl puts the Pod's Subnet under an ACL of its name, with that spec.
func (p *pod) acl(spec string) {
	p.w.t.Helper()
	p.aclSpec = spec
	p.w.apply()
}

func (p *pod) endpoint() uint32 { return p.node.EndpointID(p.id()) }

// entries returns what the Pod's two hooks have admitted.
func (p *pod) entries() map[bpf.CtKey]bpf.CtEntry {
	all := p.node.Conntrack()
	maps.DeleteFunc(all, func(key bpf.CtKey, _ bpf.CtEntry) bool { return key.Endpoint != p.endpoint() })
	return all
}

// The numbers of enum ct_state.
const (
	stateNew = iota + 1
	stateEstablished
	stateFinWait
	stateClosed
)

// inState checks that each Pod holds one pair of entries, in that state.
func (w *world) inState(state int, pods ...*pod) {
	w.t.Helper()
	for _, p := range pods {
		entries := p.entries()
		equal(w, "entries of "+p.name, len(entries), 2)
		for key, entry := range entries {
			equal(w, fmt.Sprintf("state at %s of %s", key.Hook, p.name), int(entry.State), state)
		}
	}
}
