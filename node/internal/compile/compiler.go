package compile

import (
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Compiler compiles the layers of Pods, and caches the rule sets that they share.
type Compiler struct {
	lists cache[listKey, *listSummary]
	sets  cache[SetID, *Set]
}

// listKey relies on objects being immutable: the same slice holds the same rules.
type listKey struct {
	owner policy.Ref
	first *policy.Rule
}

type listSummary struct {
	digest    uint64
	portNames map[PortName]bool
}

// cache keeps what this round or the one before has used.
type cache[K comparable, V *listSummary | *Set] struct{ current, previous map[K]V }

func (c *cache[K, V]) get(key K, build func() V) V {
	if c.current[key] == nil {
		if c.current[key] = c.previous[key]; c.current[key] == nil {
			c.current[key] = build()
		}
	}
	return c.current[key]
}

func (c *cache[K, V]) nextRound() { c.previous, c.current = c.current, map[K]V{} }

// NextRound forgets what Stance has not used since the last call.
func (c *Compiler) NextRound() {
	c.lists.nextRound()
	c.sets.nextRound()
}

// Stance compiles the layers of one direction of a Pod.
func (c *Compiler) Stance(pod *policy.Pod, dir policy.Direction, layers []policy.Layer) Stance {
	var stance Stance
	var police []policy.Ref
	for i, layer := range layers {
		l := &Layer{Kind: layer.Kind, Owners: layer.Owners, Open: layer.Open, Fault: layer.Fault}
		lists := slices.DeleteFunc(slices.Clone(layer.Lists), func(l policy.RuleList) bool { return len(l.Rules) == 0 })
		// Any number of policies may select a Pod, and they share one limit and one set.
		perSet := 1
		if layer.Kind == policy.LayerNetworkPolicy {
			perSet = max(1, len(lists))
		}
		for chunk := range slices.Chunk(lists, perSet) {
			l.Sets = append(l.Sets, c.set(pod, dir, chunk))
		}
		for _, set := range l.Sets {
			if fault := set.unsupportedDeny(layer.Kind); fault != "" {
				l.Sets, l.Open, l.Fault = nil, false, fault
				break
			}
		}
		stance.Layers = append(stance.Layers, l.identify())
		if policy.Policed(layers[i : i+1]) {
			police = slices.Concat(police, layer.Owners)
		}
	}
	if police != nil {
		stance.PolicedBy = Closed(layers[0].Kind, police, "")
	}
	return stance
}

func (c *Compiler) set(pod *policy.Pod, dir policy.Direction, lists []policy.RuleList) *Set {
	var (
		d        digest
		ownPorts []policy.NamedPort
	)
	d.text("set", dir.String())
	for _, list := range lists {
		summary := c.lists.get(listKey{list.Owner, &list.Rules[0]}, func() *listSummary { return summarize(list) })
		d.number(summary.digest)
		for _, port := range pod.Ports {
			if dir == policy.Ingress && summary.portNames[PortName{port.Name, port.Protocol}] {
				ownPorts = append(ownPorts, port)
			}
		}
	}
	d.ports(ownPorts)
	id := SetID(d.sum())
	return c.sets.get(id, func() *Set { return newSet(id, lists, dir, ownPorts) })
}

func summarize(list policy.RuleList) *listSummary {
	summary := &listSummary{portNames: map[PortName]bool{}}
	var d digest
	d.text(list.Owner.String())
	for _, rule := range list.Rules {
		digestRule(&d, rule)
		for _, port := range rule.Ports {
			if port.Name != "" {
				summary.portNames[PortName{port.Name, port.Protocol}] = true
			}
		}
	}
	summary.digest = d.sum()
	return summary
}
