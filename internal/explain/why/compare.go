package why

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// listed is how many of a rule's peers or ports are named.
const listed = 3

// Comparison sets a flow beside the rule that came closest to allowing it.
type Comparison struct {
	Owner         policy.Ref
	Rule          *policy.Rule
	Peer, Service Aspect
}

// Aspect is one thing that a rule asks of a flow.
type Aspect struct {
	// Name is "from", "to" or "service".
	Name string
	// Allowed is the rule's side and Actual the flow's.
	Allowed, Actual string
	Differs         bool
}

// String reads "rule 0 allows tcp/5432 from group api-sg; shop/batch has batch-sg".
func (c *Comparison) String() string {
	var found []string
	if c.Peer.Differs {
		found = append(found, c.Peer.Actual)
	}
	if c.Service.Differs {
		found = append(found, "this is "+c.Service.Actual)
	}
	return fmt.Sprintf("%s allows %s %s %s; %s",
		c.cite(), c.Service.Allowed, c.Peer.Name, c.Peer.Allowed, strings.Join(found, ", and "))
}

func (c *Comparison) cite() string { return Cite(c.Owner, c.Rule) }

// party is the Pod or External at one end of a flow.
type party struct {
	name string
	policy.Identity
}

func partyOf(pod *policy.Pod) *party { return &party{string(pod.Name), pod.Identity()} }

// partyAt returns the owner of an address within a Vpc, or nil.
func partyAt(m *policy.Model, vpc *policy.Vpc, addr netip.Addr) *party {
	if pod := m.PodAt(vpc, addr); pod != nil {
		return partyOf(pod)
	}
	if identity, found := m.PeerAt(vpc, addr); found {
		return &party{m.ExternalAt(addr).String(), identity}
	}
	return nil
}

// compare sets a miss beside the flow that the rules judged.
func compare(m *policy.Model, e *policy.Evaluator, q policy.Query, miss policy.Miss) *Comparison {
	peer := partyAt(m, e.Vpc, q.Peer)
	side, destination := "from", partyOf(e.Pod)
	if e.Direction == policy.Egress {
		side, destination = "to", peer
	}
	peers := list(miss.Rule.Peers, Peer, "anywhere")
	if miss.Rule.HeldToIPv4 && q.Peer.Is6() {
		peers = "anywhere over IPv4 only, since earlier rules deny IPv4 ranges and no IPv6 range"
	} else if miss.Rule.HeldToIPv4 {
		peers = "anywhere"
	}
	return &Comparison{
		Owner: miss.Owner, Rule: miss.Rule,
		Peer: Aspect{
			Name: side, Differs: miss.Peer,
			Allowed: peers, Actual: peerAsSeenBy(m, q, miss, peer),
		},
		Service: Aspect{
			Name: "service", Differs: miss.Protocol || miss.Port,
			Allowed: list(miss.Rule.Ports, Port, "any service"), Actual: serviceAsSeenBy(q, miss.Rule, destination),
		},
	}
}

// peerAsSeenBy describes the peer in the terms that the rule selects by.
func peerAsSeenBy(m *policy.Model, q policy.Query, miss policy.Miss, peer *party) string {
	var byGroup, byAddress bool
	var selectors []*policy.PodSelector
	address := q.Peer.String()
	for _, p := range miss.Rule.Peers {
		byGroup, byAddress = byGroup || p.Group != "", byAddress || p.CIDR.IsValid()
		if p.Selector != nil {
			selectors = append(selectors, p.Selector)
		}
		for _, except := range p.Except {
			if miss.Peer && except.Contains(q.Peer) {
				address = fmt.Sprintf("%s, within the excepted %s", q.Peer, except)
			}
		}
	}
	sameFamily := func(p policy.Peer) bool { return policy.FamilyOf(p.CIDR.Addr()) == policy.FamilyOf(q.Peer) }
	if byAddress && q.Peer.IsValid() && !slices.ContainsFunc(miss.Rule.Peers, sameFamily) {
		address += fmt.Sprintf(" (the rule has no %s range)", policy.FamilyOf(q.Peer))
	}
	byPod := byGroup || len(selectors) > 0
	switch onHost := hostPodAt(m, q.Peer, selectors); {
	case peer == nil && onHost != nil:
		return fmt.Sprintf("%s is node %s: %s uses its node's network, which selectors do not match", address, onHost.Node, onHost.Name)
	case peer == nil && len(selectors) > 0 && Conflict(m, q.Peer) != "":
		return Conflict(m, q.Peer)
	case peer == nil && byPod && address == q.Peer.String():
		return address + " is no Pod of the Vpc"
	case peer == nil:
		return "the peer is " + address
	}
	var facts []string
	if byAddress || !byPod {
		facts = append(facts, "is "+address)
	}
	if byGroup && len(peer.Groups) == 0 {
		facts = append(facts, "has no group")
	} else if byGroup {
		facts = append(facts, "has "+strings.Join(peer.Groups, ", "))
	}
	if miss.Peer {
		facts = append(facts, differences(m, selectors, peer.Identity)...)
	} else if len(facts) == 0 {
		facts = append(facts, "is one of them")
	}
	return peer.name + " " + strings.Join(facts, " and ")
}

// Conflict says why an address of Vpc default does not count for the Externals that claim it, without a full stop.
// It is empty if none claims it, or one owns it.
func Conflict(m *policy.Model, addr netip.Addr) string {
	claims := m.ExternalsAt(addr)
	if len(claims) == 0 || m.ExternalAt(addr) != nil {
		return ""
	}
	x := slices.MinFunc(claims, func(a, b *policy.External) int { return a.Ref().Compare(b.Ref()) })
	return "for " + x.String() + ", " + m.DescribeConflict(x, addr)
}

// hostPodAt returns a hostNetwork Pod of the node at an address that one of the selectors was meant for, or nil.
func hostPodAt(m *policy.Model, addr netip.Addr, selectors []*policy.PodSelector) *policy.HostPod {
	if len(selectors) == 0 || len(m.HostPods) == 0 || len(m.PodsAt(addr)) > 0 {
		return nil
	}
	if node := m.NodeAt(addr); node != nil {
		for _, s := range selectors {
			if pod := m.HostPodMatching(s, node.Name); pod != nil {
				return pod
			}
		}
	}
	return nil
}

// differences says what keeps a peer out of each selector.
func differences(m *policy.Model, selectors []*policy.PodSelector, peer policy.Identity) (facts []string) {
	namespace, remote := peer.Namespace, peer.Remote != nil
	namespaceLabels := m.NamespaceLabels(namespace)
	if remote {
		namespaceLabels = peer.Remote.Labels
	}
	var own, ofNamespace []string
	var elsewhere, otherCluster bool
	for _, s := range selectors {
		own = append(own, unmet(s.Pods, peer.Labels)...)
		otherCluster = otherCluster || s.NamesCluster() != remote
		elsewhere = elsewhere || (!remote || s.Namespaces == nil) && !m.SelectsNamespace(s, namespace)
		if s.Namespaces != nil {
			ofNamespace = append(ofNamespace, unmet(s.Namespaces, namespaceLabels)...)
		}
	}
	// The cluster and the namespace's name are said anyway.
	own = slices.DeleteFunc(own, func(label string) bool { return label == "no label "+v1alpha1.LabelCluster })
	ofNamespace = slices.DeleteFunc(ofNamespace, func(label string) bool { return label == policy.NamespaceNameLabel+"="+namespace })
	join := func(all []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), ", ")
	}
	if len(own) > 0 {
		facts = append(facts, "has "+join(own))
	}
	if len(ofNamespace) > 0 {
		facts = append(facts, "is in namespace "+namespace+", which has "+join(ofNamespace))
	} else if elsewhere {
		facts = append(facts, "is in namespace "+namespace)
	}
	switch {
	case otherCluster && remote:
		facts = append(facts, "is in another cluster, so a selector must ask for "+v1alpha1.LabelCluster+"="+peer.Labels[v1alpha1.LabelCluster])
	case otherCluster:
		facts = append(facts, "is no Pod of another cluster")
	}
	return facts
}

// unmet returns what a set holds for each requirement that it fails.
func unmet(selector labels.Selector, set labels.Set) (found []string) {
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		switch key := r.Key(); {
		case r.Matches(set):
		case set.Has(key):
			found = append(found, key+"="+set.Get(key))
		default:
			found = append(found, "no label "+key)
		}
	}
	return found
}

// serviceAsSeenBy adds what the rule's port names mean at the destination, which may be nil.
func serviceAsSeenBy(q policy.Query, rule *policy.Rule, destination *party) string {
	service := Port(policy.Port{Protocol: q.Protocol, From: q.Port, To: q.Port})
	named := slices.DeleteFunc(slices.Clone(rule.Ports), func(p policy.Port) bool { return p.Name == "" })
	switch {
	case len(named) == 0:
		return service
	case destination == nil:
		return service + " (only a Pod has named ports)"
	}
	var meanings []string
	for _, p := range named[:min(len(named), listed)] {
		meaning := "no " + Port(p)
		for _, port := range destination.Ports {
			if port.Name == p.Name && port.Protocol == p.Protocol {
				meaning = fmt.Sprintf("%s at %d", p.Name, port.Port)
			} else if port.Name == p.Name && p.Protocol == 0 {
				meaning = fmt.Sprintf("%s at %s/%d", p.Name, port.Protocol, port.Port)
			}
		}
		meanings = append(meanings, meaning)
	}
	return fmt.Sprintf("%s (%s has %s)", service, destination.name, strings.Join(meanings, ", "))
}

// Peer names a rule's peer: "group api-sg", "10.0.0.0/8 except 10.1.0.0/16" or
// "Pods app=web in namespace shop".
func Peer(p policy.Peer) string {
	switch {
	case p.Group != "":
		return "group " + p.Group
	case p.Selector != nil:
		return p.Selector.String()
	case p.Nodes != nil && p.Nodes.Empty():
		return "any node"
	case p.Nodes != nil:
		return "nodes " + p.Nodes.String()
	case len(p.Except) == 0:
		return p.CIDR.String()
	}
	return p.CIDR.String() + " except " + text.Join(p.Except, " and ", netip.Prefix.String)
}

// Port names a rule's port: "tcp", "tcp/80", "tcp/80-90", "tcp/http", or "port http" of any protocol.
func Port(p policy.Port) string {
	switch {
	case p.Name != "" && p.Protocol == 0:
		return "port " + p.Name
	case p.Name != "":
		return p.Protocol.String() + "/" + p.Name
	case p.AllPorts():
		return p.Protocol.String()
	case p.From == p.To:
		return fmt.Sprintf("%s/%d", p.Protocol, p.From)
	}
	return fmt.Sprintf("%s/%d-%d", p.Protocol, p.From, p.To)
}

func list[T any](items []T, name func(T) string, none string) string {
	if len(items) == 0 {
		return none
	}
	names := text.Join(items[:min(len(items), listed)], " or ", name)
	if more := len(items) - listed; more > 0 {
		names += fmt.Sprintf(" or %d more", more)
	}
	return names
}
