package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Direction is the way a flow is opened, seen from a Pod.
type Direction uint8

// The two directions, which index arrays.
const (
	Ingress Direction = iota
	Egress
)

// Directions lists both directions.
func Directions() [2]Direction { return [2]Direction{Ingress, Egress} }

func (d Direction) String() string {
	if d == Ingress {
		return "ingress"
	}
	return "egress"
}

// Rules is one direction of one object.
type Rules struct {
	// Stated tells an empty list, which denies, from an omitted direction.
	Stated bool
	// List is in the order of evaluation.
	List []Rule
	// Fault says why the direction denies everything, such as a passed limit.
	Fault string
}

// RulesOf returns an object's rules by Direction, and false for a kind without rules.
func RulesOf(object Object) (rules [2]Rules, ok bool) {
	switch o := object.(type) {
	case *NetworkACL:
		return o.Rules, true
	case *SecurityGroup:
		return o.Rules, true
	case *NetworkPolicy:
		return o.Rules, true
	case *AccessPolicy:
		return [2]Rules{Ingress: o.rules()}, true
	case *ClusterPolicy:
		return o.Rules, true
	}
	return rules, false
}

// Action is what a rule does with a flow that it matches.
type Action uint8

// The actions.
const (
	Allow Action = iota
	Deny
	// Pass leaves the flow to the next layer.
	Pass
)

// Rule matches a flow whose peer is among Peers and whose protocol and
// destination port are among Ports.
type Rule struct {
	// Number is an ACL rule's priority, or another rule's index.
	Number int
	// Name is the one that a rule of a cluster policy may have.
	Name   string
	Action Action
	// HeldToIPv4 marks an ACL rule that was written for any peer and has 0.0.0.0/0 instead,
	// because IPv6 would get around an earlier rule that denies an IPv4 range.
	HeldToIPv4 bool
	// Peers is empty for any peer of either family.
	Peers []Peer
	// Ports is empty for any protocol and port.
	Ports []Port
	// Text is the rule as its author wrote it, as one line of YAML.
	Text string
}

// SelectsPods reports whether one of the rule's peers is a Selector.
func (r *Rule) SelectsPods() bool {
	return slices.ContainsFunc(r.Peers, func(p Peer) bool { return p.Selector != nil })
}

// SelectsLocalPods reports whether one of the rule's peers is a Selector that could match a Pod of this cluster.
func (r *Rule) SelectsLocalPods() bool {
	return slices.ContainsFunc(r.Peers, func(p Peer) bool { return p.Selector != nil && !p.Selector.NamesCluster() })
}

// Peer selects the other end of a flow. It is a CIDR, a Group, a Selector or Nodes.
type Peer struct {
	// CIDR has no host bits, and matches addresses of its own family only.
	CIDR netip.Prefix
	// Except lies within CIDR.
	Except []netip.Prefix
	// Group names a SecurityGroup of the same Vpc.
	Group    string
	Selector *PodSelector
	// Nodes selects nodes by their labels.
	Nodes labels.Selector
}

// Port selects a protocol and a range of destination ports.
type Port struct {
	Protocol Protocol
	// From and To are inclusive. Both are zero when the rule names no port.
	From, To uint16
	// Name, instead, is that of a port of the destination Pod. With no Protocol, it may be of any.
	Name string
}

// AllPorts reports whether p names no port.
func (p Port) AllPorts() bool { return p.To == 0 && p.Name == "" }

// takes reports whether a named port may be of a protocol.
func (p Port) takes(protocol Protocol) bool { return p.Protocol == 0 || p.Protocol == protocol }

// among reports whether a named port is one of a destination's.
func (p Port) among(ports []NamedPort) bool {
	return slices.ContainsFunc(ports, func(n NamedPort) bool { return n.Name == p.Name && p.takes(n.Protocol) })
}

// Limits. A direction past one of them denies everything; nothing is truncated.
const (
	// MaxRules bounds one direction of an ACL, of a group, and of all the
	// NetworkPolicies and statements, or all the policies of a tier, that select one Pod.
	MaxRules = 1024
	// MaxPeers bounds the peers of one group rule.
	MaxPeers = 256
	// MaxPorts bounds the ports of one ACL or group rule.
	MaxPorts = 256
	// MaxGroups bounds the groups of one Pod.
	MaxGroups = 8
	// MaxVpcID is the largest id that fits a VXLAN header.
	MaxVpcID = 1<<24 - 1
)

// LimitFault says which limit one direction of an ACL or a group passes, if any.
func LimitFault(dir Direction, list []Rule) string {
	if len(list) > MaxRules {
		return fmt.Sprintf("%s has %d rules, and the limit is %d", dir, len(list), MaxRules)
	}
	for _, rule := range list {
		if len(rule.Peers) > MaxPeers {
			return fmt.Sprintf("%s rule %d has %d peers, and the limit is %d", dir, rule.Number, len(rule.Peers), MaxPeers)
		}
		if len(rule.Ports) > MaxPorts {
			return fmt.Sprintf("%s rule %d has %d ports, and the limit is %d", dir, rule.Number, len(rule.Ports), MaxPorts)
		}
	}
	return ""
}
