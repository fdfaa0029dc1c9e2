package why

import (
	"fmt"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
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
	var differences []string
	if c.Peer.Differs {
		differences = append(differences, c.Peer.Actual)
	}
	if c.Service.Differs {
		differences = append(differences, "this is "+c.Service.Actual)
	}
	return fmt.Sprintf("rule %d allows %s %s %s; %s",
		c.Rule.Number, c.Service.Allowed, c.Peer.Name, c.Peer.Allowed, strings.Join(differences, ", and "))
}

// compare takes a nil peer for an address that no Pod owns.
func (q Question) compare(miss policy.Miss, peer *policy.Pod) *Comparison {
	side := "from"
	if q.Direction == policy.Egress {
		side = "to"
	}
	return &Comparison{
		Owner: miss.Owner, Rule: miss.Rule,
		Peer: Aspect{
			Name: side, Differs: miss.Peer,
			Allowed: list(miss.Rule.Peers, peerName, "anywhere"), Actual: q.peerAsSeenBy(miss.Rule, peer),
		},
		Service: Aspect{
			Name: "service", Differs: miss.Protocol || miss.Port,
			Allowed: list(miss.Rule.Ports, portName, "any service"),
			Actual:  portName(policy.Port{Protocol: q.Flow.Protocol, From: q.Flow.Port, To: q.Flow.Port}),
		},
	}
}

// peerAsSeenBy describes the peer in the terms that the rule selects by.
func (q Question) peerAsSeenBy(rule *policy.Rule, peer *policy.Pod) string {
	byGroup := slices.ContainsFunc(rule.Peers, func(p policy.Peer) bool { return p.Group != "" })
	byAddress := slices.ContainsFunc(rule.Peers, func(p policy.Peer) bool { return p.CIDR.IsValid() })
	switch {
	case peer == nil && byGroup:
		return q.Flow.Peer.String() + " is no Pod of the Vpc"
	case peer == nil:
		return "the peer is " + q.Flow.Peer.String()
	}
	var facts []string
	if byAddress || !byGroup {
		facts = append(facts, "is "+q.Flow.Peer.String())
	}
	if byGroup && len(peer.Groups) == 0 {
		facts = append(facts, "has no group")
	} else if byGroup {
		facts = append(facts, "has "+strings.Join(peer.Groups, ", "))
	}
	return string(peer.Name) + " " + strings.Join(facts, " and ")
}

func peerName(p policy.Peer) string {
	if p.Group != "" {
		return "group " + p.Group
	}
	return p.CIDR.String()
}

func portName(p policy.Port) string {
	switch {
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
	var names []string
	for _, item := range items[:min(len(items), listed)] {
		names = append(names, name(item))
	}
	if more := len(items) - listed; more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	return strings.Join(names, " or ")
}
