package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// shadowing returns the earlier rules that between them match all that rule
// matches, or nil. It never errs, but it misses a CIDR that is covered only
// piecewise, by several smaller ones.
func shadowing(earlier []Rule, rule *Rule) []*Rule {
	peers := rule.Peers
	if len(peers) == 0 {
		peers = []Peer{{}}
	}
	by := map[*Rule]bool{}
	for _, peer := range peers {
		var spans []span
		for i := range earlier {
			if earlier[i].coversPeer(peer) {
				spans = earlier[i].appendSpans(spans)
			}
		}
		slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
		for _, want := range rule.appendSpans(nil) {
			if !want.coveredBy(spans, by) {
				return nil
			}
		}
	}
	return slices.SortedFunc(maps.Keys(by), func(a, b *Rule) int { return cmp.Compare(a.Number, b.Number) })
}

// coversPeer takes the zero Peer for any peer.
func (r *Rule) coversPeer(peer Peer) bool {
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(p Peer) bool {
		return p.Group != "" && p.Group == peer.Group || p.CIDR.Bits() == 0 || p.CIDR.Bits() <= peer.CIDR.Bits() && p.CIDR.Contains(peer.CIDR.Addr())
	})
}

// span is a range on the line of all protocols and ports, protocol<<16 | port.
type span struct {
	from, to int
	rule     *Rule
}

func (r *Rule) appendSpans(spans []span) []span {
	if len(r.Ports) == 0 {
		return append(spans, span{0, math.MaxUint8<<16 | math.MaxUint16, r})
	}
	for _, p := range r.Ports {
		if p.AllPorts() {
			p.To = math.MaxUint16
		}
		spans = append(spans, span{int(p.Protocol)<<16 | int(p.From), int(p.Protocol)<<16 | int(p.To), r})
	}
	return spans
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

func shadowMessage(rule *Rule, by []*Rule) string {
	numbers := make([]string, len(by))
	for i, r := range by {
		numbers[i] = strconv.Itoa(r.Number)
	}
	subject := "rule " + numbers[0] + " matches"
	if len(by) > 1 {
		subject = "rules " + listSome(numbers) + " match"
	}
	message := fmt.Sprintf("rule %d never decides: %s all of its traffic first", rule.Number, subject)
	if rule.Deny && slices.ContainsFunc(by, func(r *Rule) bool { return !r.Deny }) {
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
