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
	network

	t     *testing.T
	nodes []*rig.Node
	pods  []*pod
	// policies are the objects of Kubernetes's layers, and others the Services and routes.
	policies []policy.Object
	others   map[policy.Ref]policy.Object
	// consumes gives the overlay Vpcs Services.
	consumes bool
}

type pod struct {
	w    *world
	name string
	node *rig.Node
	vpc  string
	// addr is the address that the story uses. A Pod with one of IPv6 has its counterpart too.
	addr netip.Addr
	// groupSpec and aclSpec are empty while the layer is not attached.
	groupSpec, aclSpec string
	// leased is an overlay Pod's address in Vpc default, if it has one.
	leased     netip.Addr
	probePorts []uint16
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

// bothFamilies runs a test in parallel with itself, for each family.
func bothFamilies(t *testing.T, test func(*testing.T, policy.Family)) {
	t.Helper()
	t.Parallel()
	for _, family := range policy.Families() {
		t.Run(family.String(), func(t *testing.T) { test(t, family) })
	}
}

// network is a Vpc, and a family that it carries.
type network struct {
	vpc    string
	family policy.Family
}

func networks() []network {
	return []network{{policy.DefaultVpc, policy.IPv4}, {policy.DefaultVpc, policy.IPv6}, {"blue", policy.IPv4}}
}

// everywhere tells a story about two Pods twelve times: in each of networks, on
// one node and across two, traced and untraced.
func everywhere(t *testing.T, story func(w *world, a, b *pod)) {
	t.Helper()
	t.Parallel()
	nodes := []*rig.Node{rig.New(t, localNode, rig.Options{}), rig.New(t, remoteNode, rig.Options{})}
	// Pods move as seldom as they can, since attaching a hook waits for the kernel.
	for i, where := range []string{"one node", "two nodes"} {
		for _, net := range networks() {
			for way, traced := range ways() {
				t.Run(fmt.Sprint(net.vpc, " ", net.family, " on ", where, " ", way), func(t *testing.T) {
					for _, node := range nodes {
						node.Lend(t)
						node.Forget()
						node.SetTraced(traced)
					}
					story(twoPods(t, net, nodes[:i+1]...))
				})
			}
		}
	}
}

// onOneNode tells a story about two chained Pods four times: in each family, traced and untraced.
func onOneNode(t *testing.T, opts rig.Options, story func(w *world, a, b *pod)) {
	t.Helper()
	bothWays(t, opts, func(t *testing.T, opts rig.Options) { inEachFamily(t, opts, story) })
}

// inEachFamily tells a story about two chained Pods of one node, once in each family.
func inEachFamily(t *testing.T, opts rig.Options, story func(w *world, a, b *pod)) {
	t.Helper()
	bothFamilies(t, func(t *testing.T, family policy.Family) { story(oneNodeIn(t, family, opts)) })
}

// overIPv4 is onOneNode for a story that only IPv4 has.
func overIPv4(t *testing.T, opts rig.Options, story func(w *world, a, b *pod)) {
	t.Helper()
	bothWays(t, opts, func(t *testing.T, opts rig.Options) { story(oneNode(t, opts)) })
}

// overIPv6 is onOneNode for a story that only IPv6 has. Both ways share a node.
func overIPv6(t *testing.T, opts rig.Options, story func(w *world, a, b *pod)) {
	t.Helper()
	t.Parallel()
	node := rig.New(t, localNode, opts)
	for way, traced := range ways() {
		t.Run(way, func(t *testing.T) {
			node.Lend(t)
			node.Forget()
			node.SetTraced(traced)
			story(twoPods(t, network{policy.DefaultVpc, policy.IPv6}, node))
		})
	}
}

// oneNode returns a world of two chained Pods that have only IPv4.
func oneNode(t *testing.T, opts rig.Options) (w *world, a, b *pod) {
	t.Helper()
	return oneNodeIn(t, policy.IPv4, opts)
}

func oneNodeIn(t *testing.T, family policy.Family, opts rig.Options) (w *world, a, b *pod) {
	t.Helper()
	t.Parallel()
	return twoPods(t, network{policy.DefaultVpc, family}, rig.New(t, localNode, opts))
}

// twoPods returns a world with a Pod on the first of the nodes, and one on the last.
func twoPods(t *testing.T, net network, nodes ...*rig.Node) (w *world, a, b *pod) {
	t.Helper()
	w = &world{t: t, nodes: nodes, network: net}
	a, b = w.declare("a", nodes[0], "10.0.1.2"), w.declare("b", nodes[len(nodes)-1], "10.0.2.2")
	w.apply()
	return w, a, b
}

// add starts the Pod NAME/NAME in the world's network.
func (w *world) add(name string, node *rig.Node, addr string) *pod {
	w.t.Helper()
	p := w.declare(name, node, addr)
	w.apply()
	return p
}

// declare is add, but leaves telling the nodes to the next change.
func (w *world) declare(name string, node *rig.Node, addr string) *pod {
	p := &pod{w: w, name: name, node: node, vpc: w.vpc, addr: w.addr(addr)}
	w.pods = append(w.pods, p)
	return p
}

// addr returns an address's counterpart in the world's family.
func (w *world) addr(text string) netip.Addr { return inFamily(w.family, netip.MustParseAddr(text)) }

// inFamily returns an address's counterpart in a family. That of A.B.C.D is fd0A:0:0:B:0:C:0:D,
// so that addresses differ in every word that the programs compare.
func inFamily(family policy.Family, addr netip.Addr) netip.Addr {
	switch b := addr.As16(); {
	case family == policy.IPv6 && addr.Is4():
		return netip.AddrFrom16([16]byte{0xfd, b[12], 7: b[13], 11: b[14], 15: b[15]})
	case family != policy.IPv6 && addr.Is6():
		return netip.AddrFrom4([4]byte{b[1], b[7], b[11], b[15]})
	}
	return addr
}

// prefixIn returns the prefix that holds the counterparts of an IPv4 prefix's addresses.
func prefixIn(family policy.Family, prefix netip.Prefix) netip.Prefix {
	bits := prefix.Bits()
	if family == policy.IPv6 && bits > 0 {
		bits += []int{8, 48, 72, 96}[(bits-1)/8]
	}
	return netip.PrefixFrom(inFamily(family, prefix.Addr()), bits).Masked()
}

// dual returns an address and its counterpart, IPv4 first.
func dual(addr netip.Addr) []netip.Addr {
	return []netip.Addr{inFamily(policy.IPv4, addr), inFamily(policy.IPv6, addr)}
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
		addrs := dual(netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}))
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Node, metadata: {name: %s}, status: {addresses: [{type: InternalIP, address: %s}, {type: InternalIP, address: %q}]}}\n", name, addrs[0], addrs[1])
	}
	for _, p := range w.pods {
		ipv4, status := inFamily(policy.IPv4, p.addr), ""
		subnet := fmt.Sprintf("vpc: %s, cidr: %s", p.vpc, netip.PrefixFrom(ipv4, 24).Masked())
		annotations := "juneau.loutres.me/subnet: " + p.name
		if p.addr.Is6() {
			status = fmt.Sprintf("podIP: %q, podIPs: [{ip: %[1]q}, {ip: %s}]", p.addr, ipv4)
		} else {
			annotations += ", juneau.loutres.me/address: " + ipv4.String()
		}
		if p.aclSpec != "" {
			object("NetworkACL", p.name, "vpc: "+p.vpc+", "+p.aclSpec)
			subnet += ", networkACL: " + p.name
		}
		if p.groupSpec != "" {
			object("SecurityGroup", p.name, "vpc: "+p.vpc+", "+p.groupSpec)
			annotations += ", juneau.loutres.me/security-groups: " + p.name
		}
		object("Subnet", p.name, subnet)
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %[1]s, annotations: {%s}}, spec: {nodeName: %s}, status: {%s}}\n", p.name, annotations, p.node.Name, status)
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(text.String()))
	w.check(err)
	for _, object := range bundle.Objects {
		switch o := object.(type) {
		case *policy.Vpc:
			o.Services = w.consumes && o.Name != policy.DefaultVpc
		case *policy.Pod:
			p := w.pods[slices.IndexFunc(w.pods, func(p *pod) bool { return p.id() == o.Name })]
			o.SetLeased(p.leased)
			o.ProbePorts = p.probePorts
		}
	}
	return slices.Concat(bundle.Objects, w.policies, slices.Collect(maps.Values(w.others)))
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

// in returns the same Pod, as the stories of a family see it.
func (p *pod) in(family policy.Family) *pod {
	return changed(p, func(p *pod) { p.addr = inFamily(family, p.addr) })
}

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
func (p *pod) entries() map[bpf.Flow]bpf.CtEntry {
	all, own := p.node.Conntrack(), p.endpoint()
	maps.DeleteFunc(all, func(key bpf.Flow, _ bpf.CtEntry) bool { return key.Endpoint != own })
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
