package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Outside names the addresses that no Pod owns and that no rule singles out.
const Outside = "outside"

// Path is the traffic that a change opens or closes from one end to another. An
// end is a workload, a Pod, node/NAME, a CIDR or Outside.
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
	// Faults say, sorted, which directions would newly fail closed and which Pods would lose IPv6, and why.
	Faults []string
}

// Compare judges, over every family, protocol and port, each pair of Pods and each Pod
// with the addresses that are no Pod's. Pods that after lacks are left out.
func Compare(before, after *policy.Model) Difference {
	c := comparison{Difference: Difference{Edits: Edits(before, after)}, before: before, after: after, edited: map[policy.Ref]bool{}}
	for _, edit := range c.Edits {
		c.edited[edit.Object] = true
	}
	kinds := c.kinds()
	for _, from := range kinds {
		for _, to := range kinds {
			if from.touched || to.touched {
				c.comparePods(from, to)
			}
		}
		if from.touched {
			c.compareAddresses(from)
			c.Faults = append(c.Faults, from.newFaults()...)
		}
	}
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
}

// kind is a set of Pods that no rule of either model tells apart.
type kind struct {
	// was is nil for Pods that are new.
	was, is *subject
	// touched is false if the change cannot matter to them, as either end.
	touched bool
	// names are whole workloads where possible, and else Pods.
	names []member
}

type member struct {
	name string
	pods []*policy.Pod
}

func (c *comparison) kinds() []*kind {
	var kinds []*kind
	was, is := newClassifier(c.before), newClassifier(c.after)
	byClass, pods, replicas := map[[2]string]*kind{}, map[*kind]map[string][]*policy.Pod{}, map[string]int{}
	for _, pod := range c.after.SortedPods() {
		class, old := [2]string{1: is.class(pod)}, c.before.Pods[pod.Name]
		if old != nil {
			class[0] = was.class(old)
		}
		k := byClass[class]
		if k == nil {
			k = &kind{was: newSubject(c.before, old), is: newSubject(c.after, pod)}
			k.touched = c.touches(k)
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

func (c *comparison) touches(k *kind) bool {
	if k.was == nil || !slices.Equal(c.before.NodeAudit(k.was.Pod), c.after.NodeAudit(k.is.Pod)) ||
		k.was.vpc == nil || k.is.vpc == nil || k.was.vpc.Name != k.is.vpc.Name ||
		c.edited[k.is.Ref()] || c.edited[policy.Ref{Kind: policy.KindNamespace, Name: k.is.Name.Namespace()}] ||
		c.edited[policy.Ref{Kind: policy.KindNode, Name: k.is.Node}] {
		return true
	}
	for _, dir := range policy.Directions() {
		if !slices.EqualFunc(k.was.layers(dir), k.is.layers(dir), func(a, b policy.Layer) bool {
			return a.Fault == b.Fault && slices.Equal(a.Owners, b.Owners) &&
				!slices.ContainsFunc(a.Owners, func(ref policy.Ref) bool { return c.edited[ref] })
		}) {
			return true
		}
	}
	return false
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
			known := func(old policy.Layer) bool { return old.Fault == layer.Fault }
			if layer.Fault == "" || k.was != nil && slices.ContainsFunc(k.was.rules[dir].Enforced, known) {
				continue
			}
			for _, m := range k.names {
				faults = append(faults, fmt.Sprintf("%s %s would fail closed: %s", m.name, dir, layer.Fault))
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

func (k *kind) ports() []policy.NamedPort {
	if k.was == nil {
		return k.is.Ports
	}
	return slices.Concat(k.was.Ports, k.is.Ports)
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

// compareAddresses judges flows with nodes and with addresses outside the cluster.
func (c *comparison) compareAddresses(k *kind) {
	for _, dir := range policy.Directions() {
		spans := newPartition(k.layers(dir), k.ports())
		// addrs has the peer's address in each family in which the Pods can meet it.
		record := func(self, peer string, was, is *subject, addrs []netip.Addr) {
			var changes []change
			for _, addr := range addrs {
				changes = append(changes, spans.compare(policy.FamilyOf(addr), func(p Port) (policy.Outcome, policy.Outcome) {
					return was.meets(dir, addr, p), is.meets(dir, addr, p)
				}))
			}
			if dir == policy.Ingress {
				self, peer = peer, self
			}
			c.record(self, peer, changes)
		}
		families, ranges := slices.DeleteFunc(policy.Families(), func(f policy.Family) bool { return !k.has(f) }), map[string][]netip.Addr{}
		for _, family := range families {
			for name, addr := range c.ranges(k.layers(dir), family) {
				ranges[name] = append(ranges[name], addr)
			}
		}
		for _, self := range k.names {
			for name, addrs := range ranges {
				record(self.name, name, k.was, k.is, addrs)
			}
			// The kubelet's probes come from the Pod's own node.
			for _, pod := range self.pods {
				var addrs []netip.Addr
				for _, family := range families {
					if addr := nodeAddress(c.after.Nodes[pod.Node], family); dir == policy.Ingress && addr.IsValid() {
						addrs = append(addrs, addr)
					}
				}
				record(self.name, "node/"+pod.Node, k.was.as(c.before.Pods[pod.Name]), k.is.as(pod), addrs)
			}
		}
	}
}

// as reuses a subject's ingress layers for another Pod of its class.
func (s *subject) as(pod *policy.Pod) *subject {
	if s == nil {
		return nil
	}
	other, ingress := *s, *s.rules[policy.Ingress]
	other.Pod, ingress.Pod, other.rules[policy.Ingress] = pod, pod, &ingress
	return &other
}

// ranges returns, by name, a free address of each CIDR of a family that the layers mention,
// and of the rest of the world. None lies in a narrower one of those CIDRs.
func (c *comparison) ranges(layers []policy.Layer, family policy.Family) map[string]netip.Addr {
	world := netip.PrefixFrom(family.First([]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}), 0)
	prefixes := []netip.Prefix{world}
	for rule := range policy.RulesIn(layers) {
		for _, peer := range rule.Peers {
			if policy.FamilyOf(peer.CIDR.Addr()) == family {
				prefixes = append(append(prefixes, peer.CIDR), peer.Except...)
			}
		}
	}
	slices.SortFunc(prefixes, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	prefixes = slices.Compact(prefixes)

	ranges := map[string]netip.Addr{}
	for i, prefix := range prefixes {
		name, addr, later := prefix.String(), prefix.Addr(), prefixes[i+1:]
		if prefix == world {
			name = Outside
		}
		for prefix.Contains(addr) && !ranges[name].IsValid() {
			switch {
			case len(later) > 0 && later[0].Addr().Compare(addr) <= 0:
				if later[0].Contains(addr) {
					addr = policy.AddrAfter(later[0])
				}
				later = later[1:]
			case c.inUse(addr):
				addr = addr.Next()
			default:
				ranges[name] = addr
			}
		}
	}
	return ranges
}

func (c *comparison) inUse(addr netip.Addr) bool {
	for _, m := range []*policy.Model{c.before, c.after} {
		if endAt(m, m.Vpcs[policy.DefaultVpc], addr).owned() {
			return true
		}
		// An address that several nodes have is none's by name.
		for _, node := range m.Nodes {
			if slices.Contains(node.Addresses, addr) {
				return true
			}
		}
	}
	return false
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
