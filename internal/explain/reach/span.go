package reach

import (
	"fmt"
	"maps"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Span is a protocol and, where that has ports, an inclusive range of them.
type Span struct {
	Protocol policy.Protocol
	From, To uint16
}

// String reads "tcp/80", "tcp/80-90", "tcp" for every port, or "protocol 89".
func (s Span) String() string {
	switch name := s.Protocol.String(); {
	case name[0] <= '9':
		return "protocol " + name
	case !s.Protocol.HasPorts() || s.From <= 1 && s.To == maxPort:
		return name
	case s.From == s.To:
		return fmt.Sprintf("%s/%d", name, s.From)
	default:
		return fmt.Sprintf("%s/%d-%d", name, s.From, s.To)
	}
}

const maxPort = 1<<16 - 1

// Ports is a set of protocols and ports.
type Ports struct {
	// Except turns Spans into what the set leaves out of everything.
	Except bool
	Spans  []Span
}

// Empty reports whether the set holds nothing.
func (p Ports) Empty() bool { return !p.Except && len(p.Spans) == 0 }

func (p Ports) equal(o Ports) bool { return p.Except == o.Except && slices.Equal(p.Spans, o.Spans) }

// String reads "tcp/80, udp/53", "everything" or "everything but tcp/80".
func (p Ports) String() string {
	switch list := text.Join(p.Spans, ", ", Span.String); {
	case !p.Except:
		return list
	case list == "":
		return "everything"
	default:
		return "everything but " + list
	}
}

// partition splits all traffic into spans within which some rules cannot differ.
// The last has AnyProtocol, and stands for the protocols that none of them names.
type partition []Span

func newPartition(layers []policy.Layer, named []policy.NamedPort) partition {
	starts := map[policy.Protocol][]int{}
	cut := func(protocol policy.Protocol, from, to uint16) {
		starts[protocol] = append(starts[protocol], 1, maxPort+1)
		if to != 0 {
			starts[protocol] = append(starts[protocol], max(1, int(from)), int(to)+1)
		}
	}
	for rule := range policy.RulesIn(layers) {
		for _, port := range rule.Ports {
			if port.Name == "" || port.Protocol != 0 {
				cut(port.Protocol, port.From, port.To)
			}
		}
	}
	for _, port := range named {
		cut(port.Protocol, port.Port, port.Port)
	}
	var p partition
	for _, protocol := range slices.Sorted(maps.Keys(starts)) {
		list := slices.Compact(slices.Sorted(slices.Values(starts[protocol])))
		for i := range len(list) - 1 {
			p = append(p, Span{protocol, uint16(list[i] & maxPort), uint16((list[i+1] - 1) & maxPort)})
		}
	}
	return append(p, Span{Protocol: policy.AnyProtocol})
}

// change is what a change of objects does to the traffic between two ends in one family.
type change struct {
	family policy.Family
	// tolerated newly gets audit verdicts.
	opened, closed, tolerated Ports
}

func (c change) any() bool { return !c.opened.Empty() || !c.closed.Empty() || !c.tolerated.Empty() }

// compare judges each span once before a change and once after it.
func (p partition) compare(family policy.Family, judge func(Port) (was, is policy.Outcome)) change {
	opens, closes, audits := make([]bool, len(p)), make([]bool, len(p)), make([]bool, len(p))
	for i, span := range p {
		if was, is := judge(Port{span.Protocol, span.From}); was != is {
			opens[i], closes[i], audits[i] = was == policy.Dropped, is == policy.Dropped, is == policy.Audited
		}
	}
	return change{family, p.set(opens), p.set(closes), p.set(audits)}
}

func (p partition) set(holds []bool) Ports {
	set := Ports{Except: holds[len(p)-1]}
	for i, span := range p {
		switch last := len(set.Spans) - 1; {
		case holds[i] == set.Except:
		case last >= 0 && set.Spans[last].Protocol == span.Protocol && set.Spans[last].To == span.From-1:
			set.Spans[last].To = span.To
		default:
			set.Spans = append(set.Spans, span)
		}
	}
	return set
}
