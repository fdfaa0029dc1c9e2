//go:build linux

package node_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

const (
	localNode  = "here"
	remoteNode = "there"
	// sceneGroups is one more than a Pod may have.
	sceneGroups = policy.MaxGroups + 1
)

// scene is a random cluster. Addresses and ports come from small pools, and from
// their edges, so that rules overlap and packets hit them. Addresses are drawn in
// IPv4, and stand for themselves, for their counterparts in IPv6, or for both.
type scene struct {
	*rand.Rand

	objects  []policy.Object
	model    *policy.Model
	local    []*policy.Pod
	services []*policy.Service
}

func newScene(r *rand.Rand) scene {
	s := scene{Rand: r}
	s.addNode(localNode, 0)
	s.addNode(remoteNode, 1)
	// Both Vpcs use the same addresses.
	s.addVpc(&policy.Vpc{Name: policy.DefaultVpc, ID: policy.DefaultVpcID})
	s.addVpc(&policy.Vpc{Name: "overlay", ID: 7, EnforceSecurityGroups: s.oneIn(4)})
	s.addPolicies()
	s.addTiers()
	s.addExternals()
	s.addServices()
	s.model = policy.NewModel(s.objects...)
	return s
}

func (s *scene) add(o policy.Object) { s.objects = append(s.objects, o) }

func (s *scene) oneIn(n int) bool { return s.IntN(n) == 0 }

func pick[T any](s *scene, from ...T) T { return from[s.IntN(len(from))] }

// families is mostly both, and now and then one.
func (s *scene) families() []policy.Family {
	both := policy.Families()
	return pick(s, both, both, both, both[:1], both[1:])
}

// spread returns an address in some of the families.
func (s *scene) spread(addr netip.Addr) (addrs []netip.Addr) {
	for _, family := range s.families() {
		addrs = append(addrs, inFamily(family, addr))
	}
	return addrs
}

// ranges returns a peer in some of the families.
func (s *scene) ranges(cidr netip.Prefix, except ...netip.Prefix) (peers []policy.Peer) {
	for _, family := range s.families() {
		peer := policy.Peer{CIDR: prefixIn(family, cidr)}
		for _, hole := range except {
			peer.Except = append(peer.Except, prefixIn(family, hole))
		}
		peers = append(peers, peer)
	}
	return peers
}

// addNode now and then gives the node a range of Pods, and an address among Pods that its status lacks.
func (s *scene) addNode(name string, n byte) {
	addrs := dual(netip.AddrFrom4([4]byte{192, 0, 2, 1 + n}))
	node := &policy.Node{Name: name, Addresses: addrs, StatusAddresses: addrs, Labels: s.labels()}
	if s.oneIn(3) {
		node.Addresses = slices.Concat(addrs, dual(netip.AddrFrom4([4]byte{10, 0, n, 8})))
	}
	if s.oneIn(2) {
		for _, family := range s.families() {
			node.PodCIDRs = append(node.PodCIDRs, prefixIn(family, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, n, 0}), 24)))
		}
	}
	s.add(node)
}

func (s *scene) addVpc(vpc *policy.Vpc) {
	s.add(vpc)
	for i := range sceneGroups {
		group := &policy.SecurityGroup{Name: fmt.Sprintf("%s-%d", vpc.Name, i), Vpc: vpc.Name}
		group.Rules = s.bothWays(func(n int) policy.Rule { return s.groupRule(vpc, n) })
		s.add(group)
	}
	for i := range 2 {
		subnet := &policy.Subnet{Name: fmt.Sprintf("%s-%d", vpc.Name, i), Vpc: vpc.Name, CIDR: netip.MustParsePrefix(fmt.Sprintf("10.0.%d.0/24", i))}
		if s.oneIn(2) {
			subnet.ACL = subnet.Name
		}
		s.add(subnet)
		if vpc.Name == policy.DefaultVpc && s.oneIn(2) {
			s.add(&policy.Subnet{Name: subnet.Name + "-ipv6", Vpc: vpc.Name, CIDR: prefixIn(policy.IPv6, subnet.CIDR), ACL: subnet.Name})
		}
		if !s.oneIn(20) {
			s.add(&policy.NetworkACL{Name: subnet.Name, Vpc: vpc.Name, Rules: s.bothWays(s.aclRule)})
		}
		// Pods keep their nodes, since attaching a hook waits for the kernel.
		for host, node := range []string{localNode, remoteNode, localNode, remoteNode, localNode} {
			if node == localNode || !s.oneIn(8) {
				s.addPod(vpc, subnet, netip.AddrFrom4([4]byte{10, 0, byte(i), byte(2 + host)}), node)
			}
		}
	}
}

func (s *scene) addPod(vpc *policy.Vpc, subnet *policy.Subnet, addr netip.Addr, node string) {
	namespace := sceneNamespaces()[int(addr.As4()[3])%len(sceneNamespaces())]
	pod := &policy.Pod{Name: policy.NewPodName(namespace, vpc.Name+"-"+addr.String()), Node: node, Addresses: []netip.Addr{addr}, Labels: s.labels(), Ports: s.namedPorts()}
	if vpc.Name != policy.DefaultVpc {
		pod.Subnet = subnet.Name
	} else {
		pod.Addresses = s.spread(addr)
	}
	for _, i := range s.Perm(sceneGroups)[:pick(s, 0, 0, 0, 1, 1, 1, 2, 2, 3, policy.MaxGroups, policy.MaxGroups, sceneGroups)] {
		pod.Groups = append(pod.Groups, fmt.Sprintf("%s-%d", vpc.Name, i))
	}
	slices.Sort(pod.Groups)
	s.add(pod)
	if node == localNode {
		s.local = append(s.local, pod)
	}
}

// bothWays makes each direction omitted, empty, short or, rarely, as long as allowed.
func (s *scene) bothWays(rule func(n int) policy.Rule) (both [2]policy.Rules) {
	for dir := range both {
		if s.oneIn(5) {
			continue
		}
		both[dir].Stated = true
		count, skip := s.IntN(10), 0
		if s.oneIn(40) {
			// Rules that match nothing push the deciding one into every word of the bitmap.
			count, skip = policy.MaxRules, s.IntN(policy.MaxRules)
		}
		for n := range count {
			r := rule(n)
			if n < skip {
				r.Ports = []policy.Port{{Protocol: policy.TCP, From: uint16(20000 + n), To: uint16(20000 + n)}}
			}
			both[dir].List = append(both[dir].List, r)
		}
	}
	return both
}

func (s *scene) aclRule(n int) policy.Rule {
	return policy.Rule{Number: 10 * (n + 1), Action: map[bool]policy.Action{true: policy.Deny, false: policy.Allow}[s.oneIn(4)], Peers: s.ranges(s.prefix()), Ports: s.ports()}
}

func (s *scene) groupRule(vpc *policy.Vpc, n int) policy.Rule {
	rule := policy.Rule{Number: n, Ports: s.ports()}
	for range s.IntN(4) {
		switch {
		case s.oneIn(2000):
			rule.Peers = append(rule.Peers, policy.Peer{Group: "missing"})
		case s.oneIn(2):
			rule.Peers = append(rule.Peers, policy.Peer{Group: fmt.Sprintf("%s-%d", vpc.Name, s.IntN(sceneGroups))})
		default:
			rule.Peers = append(rule.Peers, s.ranges(s.prefix())...)
		}
	}
	return rule
}

func (s *scene) addr() netip.Addr {
	if s.oneIn(6) {
		return netip.MustParseAddr(pick(s, "0.0.0.0", "9.255.255.255", "10.0.2.0", "192.0.2.1", "192.0.2.2", "255.255.255.255"))
	}
	return netip.AddrFrom4([4]byte{10, 0, byte(s.IntN(2)), byte(1 + s.IntN(8))})
}

func (s *scene) prefix() netip.Prefix {
	return netip.PrefixFrom(s.addr(), pick(s, 0, 0, 1, 8, 23, 24, 24, 29, 30, 31, 32)).Masked()
}

func (s *scene) protocol() policy.Protocol {
	return pick(s, policy.TCP, policy.TCP, policy.TCP, policy.UDP, policy.UDP, policy.SCTP, policy.ICMP, policy.ICMPv6, policy.GRE, 0, 255)
}

// port may be zero, which a packet can carry and a rule cannot name.
func (s *scene) port() uint16 {
	return pick[uint16](s, 1, 80, 256, 1024, 65534) + uint16(s.IntN(3)) - 1
}

func (s *scene) ports() []policy.Port {
	if s.oneIn(4) {
		return nil
	}
	protocol := s.protocol()
	if !protocol.HasPorts() || s.oneIn(4) {
		return []policy.Port{{Protocol: protocol}}
	}
	var ports []policy.Port
	for range 1 + s.IntN(3) {
		a, b := max(1, s.port()), max(1, s.port())
		if s.oneIn(2) {
			b = a
		}
		ports = append(ports, policy.Port{Protocol: protocol, From: min(a, b), To: max(a, b)})
	}
	return ports
}

func (s *scene) flow() (*policy.Pod, policy.Direction, policy.Query) {
	pod, dir := pick(s, s.local...), pick(s, policy.Ingress, policy.Egress)
	flow := policy.Query{Peer: inFamily(policy.FamilyOf(pick(s, pod.Addresses...)), s.addr()), Protocol: s.protocol()}
	if pod.Subnet == "" && s.oneIn(3) {
		flow.Peer = inFamily(policy.FamilyOf(flow.Peer), s.externalAddr())
	}
	if flow.Protocol.HasPorts() {
		flow.Port = s.port()
	}
	if flow.Protocol == unix.IPPROTO_HOPOPTS && flow.Peer.Is6() {
		flow.Protocol = unix.IPPROTO_NONE // There, zero is an extension header.
	}
	return pod, dir, s.aim(pod, dir, flow)
}

// extensions returns up to as many harmless extension headers as the programs walk, and mostly none.
func (s *scene) extensions() (chain []rig.Extension) {
	for range pick(s, 0, 0, 0, 0, 1, 2, maxExtensions) {
		chain = append(chain, rig.Extension{Type: pick[uint8](s, unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_DSTOPTS), Body: make([]byte, s.IntN(24))})
	}
	return chain
}
