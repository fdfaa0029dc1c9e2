package suggest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// peer is the other end in a rule. It has a workload, a group or a block.
type peer struct {
	workload *workload
	group    string
	block    netip.Prefix
	// about says what a block stands for, if anything is known.
	about string
}

func (p peer) compare(o peer) int {
	if p.workload != nil && o.workload != nil {
		return p.workload.compare(o.workload)
	}
	return cmp.Or(p.block.Compare(o.block), cmp.Compare(p.group, o.group), cmp.Compare(p.about, o.about))
}

// need is one peer on one port.
type need struct {
	peer peer
	port reach.Port
	// pod or external is what peer was chosen for, if anything.
	pod      *policy.Pod
	external *policy.External
	// declared is set for a port that an object names, which so is not ephemeral.
	declared bool
}

type arrival struct {
	from policy.PodName
	to   *policy.Pod
	port reach.Port
}

// leftOut says why a flow gets no rule.
type leftOut string

const (
	wasDropped   leftOut = "flows that were dropped"
	wasBackwards leftOut = "what looks like replies to an ephemeral port, of connections that were not tracked"
	noPorts      leftOut = "protocols that NetworkPolicy cannot name, which it will drop (a SecurityGroup can name them)"
	peerGone     leftOut = "peers that are Pods not among the objects, so that their labels are unknown"
	noLabel      leftOut = "peers without a stable label, which will be dropped (give them one, such as app)"
	noBackend    leftOut = "Service ports that have no ready backend"
	otherVpc     leftOut = "peers in another Vpc"
	wasGranted   leftOut = "flows that an AccessControlPolicy admits already"
)

func (f sighting) describe(w *workload) string {
	other := cmp.Or(string(f.peerPod), f.external, f.peer.String())
	if f.dir == policy.Ingress {
		return fmt.Sprintf("%s → %s %s", other, w, f.port)
	}
	return fmt.Sprintf("%s → %s %s", w, other, f.port)
}

// peerPod returns the Pod at the other end, or nil. The name goes first, since
// the address may be another Pod's by now.
func (d *draft) peerPod(pod *policy.Pod, f sighting) *policy.Pod {
	if f.peerPod != "" {
		return d.workloads.find(f.peerPod)
	}
	if f.external != "" {
		return nil
	}
	return d.model.PodAt(d.model.VpcOf(pod), f.peer)
}

// asked returns a flow as the evaluator takes it, at today's addresses.
func (d *draft) asked(pod *policy.Pod, f sighting) policy.Query {
	asked := policy.Query{Peer: f.peer, Protocol: f.port.Protocol, Port: f.port.Number, Sender: f.sender}
	if other := d.peerPod(pod, f); d.calls(other, pod, f) {
		asked.Peer = other.Leased()
	} else if other != nil {
		// A replica may lack the family that was seen.
		if asked.Peer = cmp.Or(other.Address(policy.FamilyOf(f.peer)), other.Address(0)); asked.Protocol == policy.ICMPv6 && f.peer.Is6() {
			asked.Protocol = policy.FamilyOf(asked.Peer).ICMP()
		}
	} else if x := d.peerExternal(pod, f); x != nil && d.selectable(x) {
		asked.Peer = d.addressOf(x, f.peer)
	}
	return asked
}

// calls reports whether a flow is that of a Pod of an overlay Vpc, as a shared Service's backend sees it.
func (d *draft) calls(caller, backend *policy.Pod, f sighting) bool {
	return f.dir == policy.Ingress && caller != nil && caller.Leased().IsValid() &&
		d.model.VpcOf(caller).IsOverlay() && !d.model.VpcOf(backend).IsOverlay()
}

// backendAt returns the Pod behind one of a Service's backends, or nil.
func (d *draft) backendAt(target policy.Target, backend netip.AddrPort) *policy.Pod {
	return d.model.PodAt(d.model.Vpcs[target.Service.Vpc()], backend.Addr())
}

func (d *draft) service(pod *policy.Pod, f sighting) (policy.Target, bool) {
	if f.dir == policy.Ingress || f.peerPod != "" || f.external != "" {
		return policy.Target{}, false
	}
	target := d.model.Path(pod, d.asked(pod, f)).Target
	return target, target.Service != nil
}

// droppedOnArrival reports whether a flow left its sender only to be dropped.
func (d *draft) droppedOnArrival(pod *policy.Pod, f sighting) bool {
	if f.dir == policy.Ingress {
		return false
	}
	there := d.arrivals[arrival{f.pod, d.peerPod(pod, f), f.port}]
	target, _ := d.service(pod, f)
	for _, backend := range target.Backends {
		port := reach.Port{Protocol: f.port.Protocol, Number: backend.Port()}
		there |= d.arrivals[arrival{f.pod, d.backendAt(target, backend), port}]
	}
	return there&(passed|dropped) == dropped
}

func (d *draft) fromOwnNode(pod *policy.Pod, f sighting) bool {
	if f.dir == policy.Egress || f.peerPod != "" {
		return false
	}
	if f.sender == policy.SenderByAddress && pod.Name != f.pod && slices.Contains(pod.ProbePorts, f.port.Number) {
		// The replica that is gone may have run anywhere.
		return d.nodeAt[f.peer] != ""
	}
	return d.model.FromOwnNode(pod, d.asked(pod, f))
}

// nodesByAddress says which node each address of a node stands for. It leaves out the ClusterIPs
// that nodes hold under IPVS, and the link-local IPv6 addresses that each of their interfaces has.
func nodesByAddress(m *policy.Model) map[netip.Addr]string {
	nodes := map[netip.Addr]string{}
	for _, node := range m.Nodes {
		for _, addr := range node.Addresses {
			switch {
			case addr.Is6() && !addr.IsGlobalUnicast() || m.IsClusterIP(addr):
			case nodes[addr] == "":
				nodes[addr] = node.Ref().String()
			default:
				nodes[addr] = "several nodes"
			}
		}
	}
	return nodes
}

// needs returns what it takes to admit a flow, or why that cannot or must not be.
func (d *draft) needs(pod *policy.Pod, f sighting) ([]need, leftOut) {
	what, groups := d.traffic.flows[f], d.Kind == policy.KindSecurityGroup
	target, isService := d.service(pod, f)
	switch {
	case what&(passed|dropped) == 0:
		return nil, wasBackwards
	case !d.Drops && (what&passed == 0 || d.droppedOnArrival(pod, f)):
		return nil, wasDropped
	case d.fromOwnNode(pod, f):
		needs := d.everyNode(pod, f.port)
		if groups && (d.nodeAt[f.peer] == "" || !speaks(pod, f.peer)) {
			about := cmp.Or(d.nodeAt[f.peer], "sent by the Pod's own node")
			needs = append(needs, need{peer: peer{block: host(f.peer), about: about}, port: f.port, declared: true})
		}
		return needs, ""
	case !groups && !f.port.Protocol.HasPorts():
		return nil, noPorts
	case isService && groups && target.Service.Vpc() == policy.DefaultVpc:
		return dialled(pod, f, target.Service), ""
	case isService:
		return d.backends(f, target)
	}
	other := d.peerPod(pod, f)
	x := d.peerExternal(pod, f)
	if other == nil && f.peerPod != "" || x == nil && f.hasRemotePod() && !groups && !d.model.VpcOf(pod).IsOverlay() {
		return nil, peerGone
	}
	vpc := d.model.VpcOf(pod)
	if d.calls(other, pod, f) {
		if vpc = d.model.VpcOf(other); groups {
			// A group names only groups of its own Vpc.
			d.warn("callers from another Vpc are admitted by their leased addresses, which change with their Pods", string(other.Name))
			return []need{{peer: peer{block: host(other.Leased()), about: other.Ref().String()}, port: f.port}}, ""
		}
	}
	if x != nil {
		n, why := d.needExternal(x, f.peer, f.port)
		n.declared = declares(pod.Ports, f, policy.Ingress) || declares(x.Ports, f, policy.Egress)
		return []need{n}, why
	}
	n, why := d.need(vpc, other, f.peer, f.port)
	if n.peer.group != "" && n.port.Protocol == policy.ICMPv6 && f.peer.Is6() {
		n.port.Protocol = policy.ICMP // That covers the pings of both families, as the group covers both addresses.
	}
	n.declared = declares(pod.Ports, f, policy.Ingress) || other != nil && declares(other.Ports, f, policy.Egress)
	return []need{n}, why
}

// declares reports whether a flow has a direction, and goes to one of some ports.
func declares(ports []policy.NamedPort, f sighting, dir policy.Direction) bool {
	return f.dir == dir && slices.ContainsFunc(ports, func(p policy.NamedPort) bool { return p.Port == f.port.Number })
}

// dialled admits a Service by address. A client may take either of two ClusterIPs next time, so one stands for both.
func dialled(pod *policy.Pod, f sighting, service *policy.Service) (needs []need) {
	addrs := []netip.Addr{f.peer}
	if slices.Contains(service.ClusterIPs, f.peer) {
		addrs = service.ClusterIPs
	}
	for _, addr := range addrs {
		if addr == f.peer || speaks(pod, addr) {
			needs = append(needs, need{peer: peer{block: host(addr), about: service.Ref().String()}, port: f.port, declared: true})
		}
	}
	return needs
}

// speaks reports whether a Pod has the family of an address.
func speaks(pod *policy.Pod, addr netip.Addr) bool {
	_, has := reach.PodEnd(pod).In(policy.FamilyOf(addr))
	return has
}

func (d *draft) backends(f sighting, target policy.Target) ([]need, leftOut) {
	if len(target.Backends) == 0 {
		return nil, noBackend
	}
	wanted := d.wantedBackends(f, target)
	if len(wanted) == 0 {
		return nil, wasDropped
	}
	if len(wanted) < len(target.Backends) {
		d.warn("left out the backends to which every flow was dropped, of", target.Service.Ref().String())
	}
	var needs []need
	for _, backend := range wanted {
		port := reach.Port{Protocol: f.port.Protocol, Number: backend.Port()}
		n, why := d.need(d.model.Vpcs[target.Service.Vpc()], d.backendAt(target, backend), backend.Addr(), port)
		if x := d.model.ExternalAt(backend.Addr()); x != nil && target.Service.Vpc() == policy.DefaultVpc {
			n, why = d.needExternal(x, backend.Addr(), port)
		}
		if why != "" {
			return nil, why
		}
		if n.declared = true; n.peer.block.IsValid() {
			n.peer.about = cmp.Or(n.peer.about, "backend of "+target.Service.Ref().String())
		}
		needs = append(needs, n)
	}
	return needs, ""
}

// wantedBackends returns the backends that a flow's rule must admit. That includes those
// that no flow was seen to get, since the next may.
func (d *draft) wantedBackends(f sighting, target policy.Target) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(target.Backends), func(backend netip.AddrPort) bool {
		return !d.Drops && d.traffic.picks[pick{f, backend}]&(passed|dropped) == dropped
	})
}

// everyNode admits the kubelet wherever the Pod lands next. NetworkPolicy needs no rule for that.
func (d *draft) everyNode(pod *policy.Pod, port reach.Port) (needs []need) {
	if d.byLabels() {
		return nil
	}
	for addr, name := range d.nodeAt {
		if speaks(pod, addr) {
			needs = append(needs, need{peer: peer{block: host(addr), about: name}, port: port, declared: true})
		}
	}
	return needs
}

func host(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// need names the other end, which is a Pod or else only an address, and is expected in a Vpc.
func (d *draft) need(vpc *policy.Vpc, other *policy.Pod, addr netip.Addr, port reach.Port) (need, leftOut) {
	n := need{port: port, pod: other}
	switch {
	case other == nil:
		n.peer.block = host(addr)
		if node := d.nodeAt[addr]; node != "" && vpc.Name == policy.DefaultVpc {
			n.peer.about = node
			break
		}
		for _, subnet := range d.model.Subnets {
			if subnet.Vpc == vpc.Name && subnet.CIDR.Contains(addr) && addr != subnet.Gateway() {
				return n, peerGone
			}
		}
	case d.model.VpcOf(other) != vpc:
		return n, otherVpc
	case d.Kind == policy.KindSecurityGroup:
		n.peer.group = d.groupOf(other)
	default:
		if n.peer.workload = d.workloads.of(other); len(n.peer.workload.labels) == 0 {
			return n, noLabel
		}
	}
	return n, ""
}

// groupOf returns the group by which rules name a Pod: the one that is being
// suggested for it, else the smallest that it has, else a new one.
func (d *draft) groupOf(pod *policy.Pod) string {
	w := d.workloads.of(pod)
	if o := d.byWorkload[w]; o != nil {
		return o.name
	}
	usable := slices.DeleteFunc(slices.Clone(pod.Groups), func(name string) bool { return d.model.Groups[name] == nil })
	if len(usable) > 0 {
		return slices.MinFunc(usable, func(a, b string) int { return cmp.Compare(len(d.members(a)), len(d.members(b))) })
	}
	o := d.addObject(w)
	o.nameOnly = true
	d.warn("groups that only name a peer, and admit all of its traffic until you suggest for it too", o.name)
	return o.name
}

func (d *draft) members(group string) []*policy.Pod {
	if o := d.byRef[policy.Ref{Kind: policy.KindSecurityGroup, Name: group}]; o != nil {
		return o.workload.pods
	}
	return d.inGroup[group]
}
