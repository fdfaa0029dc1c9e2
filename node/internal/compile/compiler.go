package compile

import (
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Compiler compiles stances, and remembers the rules that recur among them.
type Compiler struct {
	lists cache[listKey, *listFacts]
	sets  cache[SetID, *Set]
}

// listKey relies on objects being immutable: the same slice holds the same rules.
type listKey struct {
	owner policy.Ref
	first *policy.Rule
}

type listFacts struct {
	digest    uint64
	portNames map[PortName]bool
}

// cache keeps what this round or the one before has used.
type cache[K comparable, V *listFacts | *Set] struct{ current, previous map[K]V }

func (c *cache[K, V]) get(key K, build func() V) V {
	if c.current[key] == nil {
		if c.current[key] = c.previous[key]; c.current[key] == nil {
			c.current[key] = build()
		}
	}
	return c.current[key]
}

func (c *cache[K, V]) nextRound() { c.previous, c.current = c.current, map[K]V{} }

// NextRound forgets what no stance has used since the last call.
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
		facts := c.lists.get(listKey{list.Owner, &list.Rules[0]}, func() *listFacts { return study(list) })
		d.number(facts.digest)
		for _, port := range pod.Ports {
			if dir == policy.Ingress && facts.portNames[PortName{port.Name, port.Protocol}] {
				ownPorts = append(ownPorts, port)
			}
		}
	}
	d.ports(ownPorts)
	id := SetID(d.sum())
	return c.sets.get(id, func() *Set { return newSet(id, lists, dir, ownPorts) })
}

func study(list policy.RuleList) *listFacts {
	facts := &listFacts{portNames: map[PortName]bool{}}
	var d digest
	d.text(list.Owner.String())
	for _, rule := range list.Rules {
		digestRule(&d, rule)
		for _, port := range rule.Ports {
			if port.Name != "" {
				facts.portNames[PortName{port.Name, port.Protocol}] = true
			}
		}
	}
	facts.digest = d.sum()
	return facts
}
