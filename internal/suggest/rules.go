package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// manyPorts is how many ephemeral ports of one peer stand for all of them.
	manyPorts = 4
	// manyAddresses is how many public addresses on one port stand for the Internet.
	manyAddresses = 32
)

// object is one suggested NetworkPolicy, SecurityGroup or AccessControlPolicy.
type object struct {
	kind     policy.Kind
	name     string
	workload *workload
	// nameOnly marks a group that exists so that rules can name its Pods.
	nameOnly bool
	rules    [2][]rule
	admits   []admitted
	// granted holds the flows that get no rule, since another object's statement admits them.
	granted []admitted
}

// admitted is a flow that an object must admit.
type admitted struct {
	pod  *policy.Pod
	flow sighting
}

func (o *object) ref() policy.Ref {
	if o.kind != policy.KindNetworkPolicy {
		return policy.Ref{Kind: o.kind, Name: o.name}
	}
	return policy.Ref{Kind: o.kind, Namespace: o.workload.namespace, Name: o.name}
}

func (o *object) String() string { return o.ref().String() }

// rule admits each of its peers on each of its ports.
type rule struct {
	peers []peer
	ports []policy.Port
}

func (d *draft) addObject(w *workload) *object {
	base := w.name + "-observed"
	if d.Kind != policy.KindNetworkPolicy {
		base = w.namespace + "-" + base
	}
	o := &object{kind: d.Kind, name: base, workload: w}
	for n := 2; d.byRef[o.ref()] != nil; n++ {
		o.name = fmt.Sprintf("%s-%d", base, n)
	}
	if d.model.Get(o.ref()) != nil {
		d.warn("applying replaces these objects, and what only they admit", o.String())
	}
	d.objects, d.byWorkload[w], d.byRef[o.ref()] = append(d.objects, o), o, o
	return o
}

// fill gives an object the rules for all flows of the Pods that it applies to.
func (d *draft) fill(o *object) {
	// Replicas with the same families need the same rules for a probe.
	type probe struct {
		port       uint16
		ipv4, ipv6 bool
	}
	var needs [2][]need
	probes := map[probe]bool{}
	for _, pod := range o.workload.pods {
		for _, f := range d.flows[pod] {
			if d.traffic.flows[f] == unreadable {
				d.warn("no rule can admit packets that are not IP or have no readable ports, seen at", o.workload.String())
				continue
			}
			more, why := d.needs(pod, f)
			if why == "" && len(more) > 0 && d.granted(pod, f) {
				why, o.granted = wasGranted, append(o.granted, admitted{pod, f})
			}
			switch {
			case why != "":
				d.warn("left out "+string(why), f.describe(o.workload))
			case len(more) > 0:
				needs[f.dir] = append(needs[f.dir], more...)
				o.admits = append(o.admits, admitted{pod, f})
				d.warnOfFarEnds(o, pod, f, more)
			}
		}
		d.warnOfBaseline(o, pod)
		for _, port := range pod.ProbePorts {
			if k := (probe{port, speaks(pod, netip.IPv4Unspecified()), pod.HasIPv6()}); !probes[k] {
				probes[k] = true
				needs[policy.Ingress] = append(needs[policy.Ingress], d.everyNode(pod, reach.Port{Protocol: policy.TCP, Number: port})...)
			}
		}
	}
	for _, dir := range d.directions() {
		if len(needs[dir]) == 0 && o.kind != policy.KindAccessControlPolicy && (dir == policy.Egress || len(o.granted) == 0) {
			d.warn(fmt.Sprintf("no %s to admit was seen, so all of it is denied for", dir), o.workload.String())
		}
		d.widenToInternet(o, needs[dir])
		d.warnOfPeers(o, dir, needs[dir])
		d.warnOfOneFamily(o, dir, needs[dir])
		o.rules[dir] = d.rules(o, needs[dir])
	}
}

// notInternet lists the blocks that a rule for the Internet leaves out of IPv4.
func notInternet() []netip.Prefix {
	var blocks []netip.Prefix
	for _, s := range []string{"10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"} {
		blocks = append(blocks, netip.MustParsePrefix(s))
	}
	return blocks
}

// internet returns the block for the public addresses of a family. That of IPv4 goes with [notInternet].
func internet(family policy.Family) netip.Prefix {
	if family == policy.IPv6 {
		return netip.MustParsePrefix("2000::/3")
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}

// widenToInternet spares a public server a list of yesterday's clients. A group
// cannot leave blocks out, and keeps the list.
func (d *draft) widenToInternet(o *object, needs []need) {
	private, ipv6 := notInternet(), internet(policy.IPv6)
	public := func(n need) bool {
		addr := n.peer.block.Addr()
		return n.peer.about == "" && (ipv6.Contains(addr) || addr.Is4() && !slices.ContainsFunc(private, n.peer.block.Overlaps))
	}
	seen := map[reach.Port]map[peer]bool{}
	for _, n := range needs {
		if public(n) && d.Kind == policy.KindNetworkPolicy {
			add(seen, n.port, n.peer)
		}
	}
	for i, n := range needs {
		if public(n) && len(seen[n.port]) >= manyAddresses {
			needs[i].peer = peer{block: internet(policy.FamilyOf(n.peer.block.Addr())), about: "the Internet"}
		}
	}
	for port, peers := range seen {
		if len(peers) >= manyAddresses {
			d.warn(fmt.Sprintf("%s admits every public address, since %d or more were seen, on", o, manyAddresses), port.String())
		}
	}
	if !slices.ContainsFunc(needs, func(n need) bool { return n.peer.block == ipv6 }) {
		return
	}
	for _, pod := range d.workloads.pods {
		if ipv6.Contains(pod.Address(policy.IPv6)) {
			d.warn(fmt.Sprintf("%s in %s also admits the Pods that have public addresses (add the cluster's range under except)", ipv6, o), d.workloads.stems[pod])
		}
	}
}

// warnOfOneFamily tells of the ports on which a dual-stack workload gets addresses of one family only.
func (d *draft) warnOfOneFamily(o *object, dir policy.Direction, needs []need) {
	if !slices.ContainsFunc(o.workload.pods, func(pod *policy.Pod) bool { return len(pod.Addresses) > 1 }) {
		return
	}
	seen := map[reach.Port]map[policy.Family]bool{}
	for _, n := range needs {
		if n.peer.block.IsValid() && n.port.Protocol.HasPorts() {
			add(seen, n.port, policy.FamilyOf(n.peer.block.Addr()))
		}
	}
	for port, families := range seen {
		for family := range families {
			if len(families) == 1 {
				d.warn(fmt.Sprintf("the Pods have both families, and the %s of %s names only %s addresses on", dir, o, family), port.String())
			}
		}
	}
}

func add[K, V comparable](sets map[K]map[V]bool, key K, value V) {
	if sets[key] == nil {
		sets[key] = map[V]bool{}
	}
	sets[key][value] = true
}

// warnOfPeers tells of peers that match more than was seen, or that may not last.
func (d *draft) warnOfPeers(o *object, dir policy.Direction, needs []need) {
	seen := map[peer]map[string]bool{}
	for _, n := range needs {
		switch {
		case n.pod != nil:
			add(seen, n.peer, d.workloads.stems[n.pod])
		case n.external != nil:
			add(seen, n.peer, externalStem(n.external))
		case n.peer.about == "":
			d.warn("addresses of no known Pod, Service or node are admitted as they were seen, and may change", n.peer.block.Addr().String())
		case d.nodeAt[n.peer.block.Addr()] != "":
			d.warn("nodes are admitted by address, so a new node needs a new rule in", o.String())
		}
	}
	for p, stems := range seen {
		var matched []*policy.Pod
		if p.workload != nil {
			matched = p.workload.pods
			for x := range d.workloads.externalsOf(p.workload) {
				if !stems[externalStem(x)] {
					d.warn(fmt.Sprintf("the %s of %s also admits peers beyond the cluster that were not seen there", dir, o), x.String())
				}
			}
		} else {
			matched = d.members(p.group)
		}
		for _, pod := range matched {
			if !stems[d.workloads.stems[pod]] {
				d.warn(fmt.Sprintf("the %s of %s also admits Pods that were not seen there", dir, o), string(pod.Name))
			}
		}
	}
}

// rules gives one rule to the peers that need the same ports.
func (d *draft) rules(o *object, needs []need) []rule {
	ports, declared := map[peer]map[reach.Port]bool{}, map[reach.Port]bool{}
	for _, n := range needs {
		add(ports, n.peer, n.port)
		declared[n.port] = declared[n.port] || n.declared
	}
	var rules []rule
	// last holds the place of the newest rule for each list of ports.
	last := map[string]int{}
	for _, p := range slices.SortedFunc(maps.Keys(ports), peer.compare) {
		for _, list := range d.split(d.ranges(o, slices.SortedFunc(maps.Keys(ports[p]), reach.Port.Compare), declared)) {
			key := fmt.Sprint(list)
			i, ok := last[key]
			if !ok || len(rules[i].peers) == policy.MaxPeers {
				i, last[key], rules = len(rules), len(rules), append(rules, rule{ports: list})
			}
			rules[i].peers = append(rules[i].peers, p)
		}
	}
	return rules
}

// split cuts sorted ports into what one rule can hold: for a group, one protocol.
func (d *draft) split(ports []policy.Port) (lists [][]policy.Port) {
	for i, port := range ports {
		last := len(lists) - 1
		if i == 0 || !d.byLabels() && port.Protocol != ports[i-1].Protocol || d.Kind != policy.KindNetworkPolicy && len(lists[last]) == policy.MaxPorts {
			lists, last = append(lists, nil), last+1
		}
		lists[last] = append(lists[last], port)
	}
	return lists
}

// ranges joins neighbouring ports, and takes many ephemeral ones for all of them.
func (d *draft) ranges(o *object, ports []reach.Port, declared map[reach.Port]bool) []policy.Port {
	ephemeral := func(p reach.Port) bool { return p.Number >= firstEphemeral && !declared[p] }
	seen := map[policy.Protocol]int{}
	for _, p := range ports {
		if ephemeral(p) {
			seen[p.Protocol]++
		}
	}
	var spans []policy.Port
	for _, p := range ports {
		span := policy.Port{Protocol: p.Protocol, From: p.Number, To: p.Number}
		switch {
		case !ephemeral(p):
		case seen[p.Protocol] < manyPorts:
			d.warn(o.String()+" names ports of the ephemeral range, which may differ next time", p.String())
		default:
			span.From, span.To = firstEphemeral, lastEphemeral
			if p.Number > lastEphemeral {
				span.To = 1<<16 - 1
			}
			d.warn(o.String()+" admits the whole ephemeral range for a peer that used many of its ports, over", p.Protocol.String())
		}
		spans = append(spans, span)
	}
	slices.SortFunc(spans, func(a, b policy.Port) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.From, b.From))
	})
	joined := spans[:1]
	for _, span := range spans[1:] {
		if last := &joined[len(joined)-1]; last.Protocol == span.Protocol && int(span.From) <= int(last.To)+1 {
			last.To = max(last.To, span.To)
		} else {
			joined = append(joined, span)
		}
	}
	return joined
}
