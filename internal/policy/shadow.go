package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// checkShadowed warns of a rule that the earlier ones of its list keep from deciding, and reports whether it did.
func (c *checker) checkShadowed(owner Ref, dir Direction, list []Rule, i int) bool {
	rule := &list[i]
	by, scope := c.shadowedBy(list[:i], rule, list)
	if len(by) == 0 {
		return false
	}
	numbers := make([]string, len(by))
	for i, r := range by {
		numbers[i] = strconv.Itoa(r.Number)
	}
	word := owner.Kind.RuleWord()
	noun := word + " "
	if len(by) > 1 {
		noun = word + "s "
	}
	c.addf(CodeShadowed, owner, dir.part(), rule, "%s %d never decides%s: %s", word, rule.Number, scope, shadowCause(noun+listSome(numbers), rule, by))
	return true
}

// shadowedBy returns the earlier rules that keep a rule of a list from deciding in every family that is in use, or that
// allow in one family what it denies. If the rule still decides in the other family, scope reads like " over IPv4".
func (c *checker) shadowedBy(earlier []Rule, rule *Rule, list []Rule) (by []*Rule, scope string) {
	var shadowedIn, decidesIn Family
	for _, family := range Families() {
		if len(rule.peersIn(family)) == 0 {
			continue
		}
		if first := shadowing(family, earlier, rule); len(first) > 0 {
			by, shadowedIn = append(by, first...), family
		} else {
			decidesIn = family
		}
	}
	if len(by) == 0 {
		return nil, ""
	}
	slices.SortFunc(by, func(a, b *Rule) int { return cmp.Compare(a.Number, b.Number) })
	by = slices.Compact(by)
	// Without a Pod to tell, IPv4 is taken to be in use.
	inUse := c.families[decidesIn] || len(c.families) == 0 && decidesIn == IPv4 || slices.ContainsFunc(list, func(r Rule) bool { return r.names(decidesIn) })
	switch {
	case decidesIn == 0:
		return by, ""
	case overruled(rule, by) || !inUse:
		return by, fmt.Sprint(" over ", shadowedIn)
	}
	return nil, ""
}

// peersIn returns the peers that can match in a family, with the zero Peer for any peer.
func (r *Rule) peersIn(family Family) []Peer {
	if len(r.Peers) == 0 {
		return []Peer{{}}
	}
	return slices.DeleteFunc(slices.Clone(r.Peers), func(p Peer) bool { return p.CIDR.IsValid() && FamilyOf(p.CIDR.Addr()) != family })
}

// shadowing returns the earlier rules that between them match all that rule
// matches in a family, or nil. It never errs, but it misses a CIDR that is covered only
// piecewise, by several smaller ones.
func shadowing(family Family, earlier []Rule, rule *Rule) []*Rule {
	by := map[*Rule]bool{}
	for _, peer := range rule.peersIn(family) {
		var covering []*Rule
		var spans []span
		for i := range earlier {
			if earlier[i].coversPeer(family, peer) {
				covering, spans = append(covering, &earlier[i]), earlier[i].appendSpans(spans)
			}
		}
		slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
		wanted := rule.appendSpans(nil)
		for _, port := range rule.Ports {
			if port.Name == "" {
				continue
			}
			// A name may stand for any number, so it takes the same name or all of them.
			same := func(p Port) bool { return p == port || p == Port{Name: port.Name} }
			if i := slices.IndexFunc(covering, func(r *Rule) bool { return slices.ContainsFunc(r.Ports, same) }); i >= 0 {
				by[covering[i]] = true
				continue
			}
			for _, protocol := range []Protocol{TCP, UDP, SCTP} {
				if port.takes(protocol) {
					wanted = append(wanted, rule.span(Port{Protocol: protocol}))
				}
			}
		}
		for _, want := range wanted {
			if !want.coveredBy(spans, by) {
				return nil
			}
		}
	}
	return slices.Collect(maps.Keys(by))
}

// coversPeer takes the zero Peer for any peer.
func (r *Rule) coversPeer(family Family, peer Peer) bool {
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(p Peer) bool { return p.covers(family, peer) })
}

func (p Peer) covers(family Family, other Peer) bool {
	switch {
	case p.Group != "":
		return p.Group == other.Group
	case p.Selector != nil:
		return other.Selector != nil && p.Selector.covers(other.Selector)
	case p.Nodes != nil:
		return other.Nodes != nil && asksNoMore(p.Nodes, other.Nodes)
	case !other.CIDR.IsValid():
		return FamilyOf(p.CIDR.Addr()) == family && p.CIDR.Bits() == 0 && len(p.Except) == 0
	}
	// What p leaves out of the other's range, the other must leave out too.
	return within(other.CIDR, p.CIDR) && !slices.ContainsFunc(p.Except, func(hole netip.Prefix) bool {
		return hole.Overlaps(other.CIDR) && !slices.ContainsFunc(other.Except, func(e netip.Prefix) bool { return within(hole, e) })
	})
}

func within(inner, outer netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// covers holds whatever Pods there are.
func (s *PodSelector) covers(other *PodSelector) bool {
	switch {
	case !asksNoMore(s.Pods, other.Pods), s.NamesCluster() != other.NamesCluster():
		return false
	case s.Namespaces == nil:
		return other.Namespaces == nil && s.Namespace == other.Namespace
	}
	return s.Namespaces.Empty() || other.Namespaces != nil && asksNoMore(s.Namespaces, other.Namespaces)
}

// asksNoMore reports whether every requirement of wide is also one of narrow.
func asksNoMore(wide, narrow labels.Selector) bool {
	asked, selectable := wide.Requirements()
	met, _ := narrow.Requirements()
	return selectable && !slices.ContainsFunc(asked, func(r labels.Requirement) bool { return !slices.ContainsFunc(met, r.Equal) })
}

// span is a range on the line of all protocols and ports, protocol<<16 | port.
type span struct {
	from, to int
	rule     *Rule
}

// appendSpans leaves out named ports.
func (r *Rule) appendSpans(spans []span) []span {
	if len(r.Ports) == 0 {
		return append(spans, span{0, math.MaxUint8<<16 | math.MaxUint16, r})
	}
	for _, p := range r.Ports {
		if p.Name == "" {
			spans = append(spans, r.span(p))
		}
	}
	return spans
}

func (r *Rule) span(p Port) span {
	if p.AllPorts() {
		p.To = math.MaxUint16
	}
	return span{int(p.Protocol)<<16 | int(p.From), int(p.Protocol)<<16 | int(p.To), r}
}

// coveredBy takes spans sorted by their start, and adds the rules it needs to by.
func (s span) coveredBy(spans []span, by map[*Rule]bool) bool {
	next := s.from
	for _, other := range spans {
		if other.from > next || next > s.to {
			break
		}
		if other.to >= next {
			next, by[other.rule] = other.to+1, true
		}
	}
	return next > s.to
}

// overruled reports whether some of the rules allow what rule denies.
func overruled(rule *Rule, by []*Rule) bool {
	return rule.Action == Deny && slices.ContainsFunc(by, func(r *Rule) bool { return r.Action == Allow })
}

// shadowCause says what the rules in by, which are called names, do to a rule.
func shadowCause(names string, rule *Rule, by []*Rule) string {
	message := names + " matches all of its traffic first"
	if len(by) > 1 {
		message = names + " match all of its traffic first"
	}
	if overruled(rule, by) {
		message += ", so traffic that it denies is allowed"
	}
	return message
}

// listSome returns "a", "a and b", or "a, b, c and 4 more".
func listSome(names []string) string {
	const shown = 3
	switch last := len(names) - 1; {
	case last == 0:
		return names[0]
	case last < shown:
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
