package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Outside names the addresses that no Pod owns and that no rule singles out.
const Outside = "outside"

// Path is the traffic that a change opens or closes from one end to another. An
// end is a workload, a Pod, a node or an External, "node/NAME and 2 more", a CIDR, Outside, or for an overlay Vpc a Service.
type Path struct {
	From, To string
	Ports    Ports
	// Family is set if both ends have both families, and the change treats them differently.
	Family policy.Family
}

// Difference is how one model's answers differ from another's.
type Difference struct {
	Edits []Edit
	// Opened and Closed are sorted by destination, then by source.
	Opened, Closed []Path
	// Tolerated would newly get audit verdicts: they are delivered until enforced.
	Tolerated []Path
	// Faults say, sorted, which directions would newly fail closed or lack an allow-list, which Pods would
	// lose IPv6, which addresses would be in conflict, and which remote clusters' Pods are unknown.
	Faults []string
}

// Compare judges, over every family, protocol and port, each pair of Pods and each Pod
// with the addresses that are no Pod's, and the Pods of overlay Vpcs with their Services. Pods that after lacks are left out.
func Compare(before, after *policy.Model) Difference {
	c := comparison{Difference: Difference{Edits: Edits(before, after)}, edited: map[policy.Ref]bool{}}
	c.before, c.after = withLeases(before, before.SortedPods()...), withLeases(after, after.SortedPods()...)
	c.nodeEnds = map[string]map[string][]netip.Addr{}
	for _, edit := range c.Edits {
		c.edited[edit.Object] = true
		c.nodeEdited = c.nodeEdited || edit.Object.Kind == policy.KindNode
		c.routesEdited = c.routesEdited || edit.Object.Kind == policy.KindRouteTable || edit.Object.Kind == policy.KindNATGateway
	}
	c.free = map[netip.Addr]netip.Addr{}
	was, is, rules := newClassifier(c.before), newClassifier(c.after), c.peerRules()
	kinds := c.kinds(was, is, rules)
	those := func(keep func(*kind) bool) []*kind {
		return slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool { return !keep(k) })
	}
	whole, partly := those(func(k *kind) bool { return k.touch == wholly }), those(func(k *kind) bool { return k.touch == byPeer })
	egressPeers := those(func(k *kind) bool { return k.peer[policy.Egress] })
	for _, from := range kinds {
		destinations := [][]*kind{whole}
		if from.touch == byPeer {
			destinations = append(destinations, egressPeers)
		}
		if from.peer[policy.Ingress] {
			destinations = append(destinations, partly)
		}
		if from.touch == wholly {
			destinations = [][]*kind{kinds}
		}
		for _, to := range slices.Concat(destinations...) {
			c.comparePods(from, to)
		}
		if from.touch != untouched || c.rerouted(from) {
			c.compareAddresses(from)
			c.Faults = append(c.Faults, from.newFaults()...)
		}
	}
	c.compareExternals(kinds, c.externalKinds(was, is, rules))
	c.compareServices(kinds)
	c.Faults = append(c.Faults, c.externalFaults()...)
	slices.Sort(c.Faults)
	c.Opened, c.Closed, c.Tolerated = sortPaths(c.Opened), sortPaths(c.Closed), sortPaths(c.Tolerated)
	return c.Difference
}

func sortPaths(paths []Path) []Path {
	order := func(a, b Path) int {
		return cmp.Or(cmp.Compare(a.To, b.To), cmp.Compare(a.From, b.From), cmp.Compare(a.Family, b.Family), cmp.Compare(a.Ports.String(), b.Ports.String()))
	}
	slices.SortFunc(paths, order)
	return slices.CompactFunc(paths, func(a, b Path) bool { return order(a, b) == 0 })
}

type comparison struct {
	Difference
	before, after *policy.Model
	edited        map[policy.Ref]bool
	nodeEdited    bool
	routesEdited  bool
	// nodeEnds remembers what nodes returned, by the selectors and CIDRs that it was given.
	nodeEnds map[string]map[string][]netip.Addr
	// free remembers what nextFree returned.
	free map[netip.Addr]netip.Addr
}

// touch is how much of some Pods' traffic a change can alter.
type touch uint8

const (
	untouched touch = iota
	// byPeer alters only flows with the peers of the edited cluster policies and AccessControlPolicies.
	// A tier passes the rest on, and a statement leaves it as it is unless it isolates the Pods or ceases to.
	byPeer
	wholly
)

// kind is a set of Pods that no rule of either model tells apart.
type kind struct {
	// was is nil for Pods that are new.
	was, is *subject
	touch   touch
	// peer is set, by direction, if a rule of such a policy may match them.
	peer [2]bool
	// names are whole workloads where possible, and else Pods.
	names []member
}

type member struct {
	name string
	pods []*policy.Pod
}

func (c *comparison) kinds(was, is classifier, peerRules [2][]policy.Rule) []*kind {
	var kinds []*kind
	byClass, pods, replicas := map[[2]string]*kind{}, map[*kind]map[string][]*policy.Pod{}, map[string]int{}
	for _, pod := range c.after.SortedPods() {
		class, old := [2]string{1: is.class(pod)}, c.before.Pods[pod.Name]
		if old != nil {
			class[0] = was.class(old)
		}
		k := byClass[class]
		if k == nil {
			k = &kind{was: newSubject(c.before, old), is: newSubject(c.after, pod)}
			k.touch = c.touches(k)
			for dir, rules := range peerRules {
				k.peer[dir] = slices.ContainsFunc(rules, func(rule policy.Rule) bool {
					return is.singular(pod) || c.mayMatch(rule, pod.Identity(), pod.Addresses)
				})
			}
			byClass[class], pods[k], kinds = k, map[string][]*policy.Pod{}, append(kinds, k)
		}
		workload := WorkloadOf(pod)
		pods[k][workload] = append(pods[k][workload], pod)
		replicas[workload]++
	}
	for k, workloads := range pods {
		for workload, members := range workloads {
			if len(members) > 1 && len(members) == replicas[workload] {
				k.names = append(k.names, member{workload, members})
				continue
			}
			for _, pod := range members {
				k.names = append(k.names, member{string(pod.Name), []*policy.Pod{pod}})
			}
		}
	}
	return kinds
}

// peerRules returns, by direction, the rules that the edited cluster policies and AccessControlPolicies had or get.
func (c *comparison) peerRules() (rules [2][]policy.Rule) {
	for _, edit := range c.Edits {
		for _, object := range []policy.Object{c.before.Get(edit.Object), c.after.Get(edit.Object)} {
			switch object.(type) {
			case *policy.ClusterPolicy, *policy.AccessPolicy:
				both, _ := policy.RulesOf(object)
				for dir := range rules {
					rules[dir] = append(rules[dir], both[dir].List...)
				}
			}
		}
	}
	return rules
}

// mayMatch reports whether one of the peerRules has a Pod or an External among its peers.
func (c *comparison) mayMatch(rule policy.Rule, peer policy.Identity, addrs []netip.Addr) bool {
	return len(rule.Peers) == 0 || slices.ContainsFunc(rule.Peers, func(p policy.Peer) bool {
		return p.Selector != nil && c.after.Selects(p.Selector, peer) || slices.ContainsFunc(addrs, p.CIDR.Contains)
	})
}

func (c *comparison) touches(k *kind) touch {
	if k.was == nil || !slices.Equal(c.before.NodeAudit(k.was.Pod), c.after.NodeAudit(k.is.Pod)) ||
		k.was.vpc == nil || k.is.vpc == nil || k.was.vpc.Name != k.is.vpc.Name ||
		c.edited[k.is.Ref()] || c.edited[policy.Ref{Kind: policy.KindNamespace, Name: k.is.Name.Namespace()}] ||
		c.edited[policy.Ref{Kind: policy.KindNode, Name: k.is.Node}] {
		return wholly
	}
	unchanged := func(a, b policy.Layer) bool {
		return a.Fault == b.Fault && a.Defers == b.Defers && slices.Equal(a.LeftOut, b.LeftOut) && slices.Equal(a.Owners, b.Owners) &&
			!slices.ContainsFunc(a.Owners, func(ref policy.Ref) bool { return c.edited[ref] })
	}
	found := untouched
	for _, dir := range policy.Directions() {
		was, is := k.was.layers(dir), k.is.layers(dir)
		if !slices.EqualFunc(was, is, unchanged) || c.nodeEdited && len(nodeSelectors(is)) > 0 {
			found = byPeer
		}
		if !slices.EqualFunc(c.withoutPeerRules(was), c.withoutPeerRules(is), unchanged) {
			return wholly
		}
	}
	return found
}

// withoutPeerRules reduces layers to what judges a flow that none of the peerRules matches.
func (c *comparison) withoutPeerRules(layers []policy.Layer) []policy.Layer {
	for i := range layers {
		layers[i].Owners = slices.DeleteFunc(slices.Clone(layers[i].Owners), func(ref policy.Ref) bool {
			return ref.Kind == policy.KindAccessControlPolicy && c.edited[ref]
		})
	}
	return slices.DeleteFunc(layers, func(l policy.Layer) bool {
		return l.Fault == "" && (l.Kind.IsTier() || l.Defers && len(l.Owners) == 0)
	})
}

func (k *kind) newFaults() []string {
	var faults []string
	if k.is.ipv6Fate == policy.Dropped && (k.was == nil || k.was.ipv6Fate != policy.Dropped) {
		for _, m := range k.names {
			faults = append(faults, fmt.Sprintf("%s would lose IPv6: %s", m.name, notJudged))
		}
	}
	for _, dir := range policy.Directions() {
		for _, layer := range k.is.rules[dir].Enforced {
			fault := why.LeftOut(layer)
			if layer.Fault != "" {
				fault = "fail closed: " + layer.Fault
			} else if fault != "" {
				fault = "lack an allow-list: " + fault
			}
			known := func(old policy.Layer) bool {
				return old.Fault == layer.Fault && slices.Equal(old.LeftOut, layer.LeftOut)
			}
			if fault == "" || k.was != nil && slices.ContainsFunc(k.was.rules[dir].Enforced, known) {
				continue
			}
			for _, m := range k.names {
				faults = append(faults, fmt.Sprintf("%s %s would %s", m.name, dir, fault))
			}
		}
	}
	return faults
}

// has reports whether the Pods have a family, before the change or after it.
func (k *kind) has(family policy.Family) bool { return k.was.has(family) || k.is.has(family) }

func (k *kind) layers(dir policy.Direction) []policy.Layer {
	return slices.Concat(k.was.layers(dir), k.is.layers(dir))
}

// ports returns the Pods' named ports, and in an overlay Vpc those of their probes.
func (k *kind) ports() (ports []policy.NamedPort) {
	for _, s := range k.subjects() {
		if ports = append(ports, s.Ports...); s.vpc.IsOverlay() {
			for _, port := range s.ProbePorts {
				ports = append(ports, policy.NamedPort{Protocol: policy.TCP, Port: port})
			}
		}
	}
	return ports
}

// subjects returns the Pods as they were, unless they are new, and as they will be.
func (k *kind) subjects() []*subject {
	if k.was == nil {
		return []*subject{k.is}
	}
	return []*subject{k.was, k.is}
}

func (c *comparison) comparePods(from, to *kind) {
	spans := newPartition(slices.Concat(from.layers(policy.Egress), to.layers(policy.Ingress)), to.ports())
	var changes []change
	for _, family := range policy.Families() {
		if from.has(family) && to.has(family) {
			changes = append(changes, spans.compare(family, func(p Port) (was, is policy.Outcome) {
				return from.was.reaches(to.was, family, p), from.is.reaches(to.is, family, p)
			}))
		}
	}
	if !slices.ContainsFunc(changes, change.any) {
		return
	}
	for _, source := range from.names {
		for _, destination := range to.names {
			if source.pods[0] != destination.pods[0] || len(source.pods) > 1 {
				c.record(source.name, destination.name, changes)
			}
		}
	}
}

// record takes the change in each family that two ends share. What all of those have alike is one path.
func (c *comparison) record(from, to string, changes []change) {
	add := func(paths *[]Path, of func(change) Ports) {
		alike := !slices.ContainsFunc(changes, func(ch change) bool { return !of(ch).equal(of(changes[0])) })
		for i, ch := range changes {
			switch {
			case of(ch).Empty():
			case !alike:
				*paths = append(*paths, Path{from, to, of(ch), ch.family})
			case i == 0:
				*paths = append(*paths, Path{From: from, To: to, Ports: of(ch)})
			}
		}
	}
	add(&c.Opened, func(ch change) Ports { return ch.opened })
	add(&c.Closed, func(ch change) Ports { return ch.closed })
	add(&c.Tolerated, func(ch change) Ports { return ch.tolerated })
}
