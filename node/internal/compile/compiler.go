package compile

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Compiler compiles the layers of Pods, and caches the rule sets that they share.
type Compiler struct {
	lists cache[listKey, *listSummary]
	sets  cache[SetID, *Set]
	nodes cache[string, *nodeSelection]
}

// listKey relies on objects being immutable: the same slice holds the same rules.
type listKey struct {
	owner policy.Ref
	first *policy.Rule
}

type listSummary struct {
	digest uint64
	// weight estimates the map entries that a copy of the list takes.
	weight int
	// selector is that of a NetworkPolicy's Pods.
	selector string
	// nodes holds the rules' selectors of nodes.
	nodes []labels.Selector
}

// cache keeps what this round or the one before has used.
type cache[K comparable, V *listSummary | *Set | *nodeSelection] struct{ current, previous map[K]V }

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
	c.nodes.nextRound()
}

// Stance compiles the layers of one direction of a Pod.
func (c *Compiler) Stance(m *policy.Model, pod *policy.Pod, dir policy.Direction, layers []policy.Layer) Stance {
	var stance Stance
	var police []policy.Ref
	for i, layer := range layers {
		l := &Layer{Kind: layer.Kind, Owners: layer.Owners, Deniers: layer.Deniers(), Open: layer.Open, Defers: layer.Defers, Fault: layer.Fault}
		l.passesPods = layer.Kind == policy.LayerAdmin && layer.PassesPods()
		lists := slices.DeleteFunc(slices.Clone(layer.Lists), func(l policy.RuleList) bool { return len(l.Rules) == 0 })
		chunks := slices.Chunk(lists, 1)
		if layer.Kind == policy.LayerNetworkPolicy {
			chunks = slices.Values(c.split(lists))
		} else if layer.Kind.IsTier() {
			chunks = slices.Chunk(lists, max(1, len(lists)))
		}
		for chunk := range chunks {
			l.Sets = append(l.Sets, c.set(m, dir, chunk))
		}
		for _, set := range l.Sets {
			if fault := set.unsupportedDeny(layer.Kind); fault != "" {
				l.Sets, l.Open, l.Defers, l.Fault = nil, false, false, fault
				break
			}
		}
		for _, port := range pod.Ports {
			names := namesOf(port)
			if slices.ContainsFunc(l.Sets, func(s *Set) bool { return s.byOwnPort[names[0]] != nil || s.byOwnPort[names[1]] != nil }) {
				l.ownPorts = append(l.ownPorts, port)
			}
		}
		stance.Layers = append(stance.Layers, l.identify())
		if policy.Policed(layers[i : i+1]) {
			police = slices.Concat(police, l.Deniers)
		}
	}
	if police != nil {
		stance.PolicedBy = Closed(layers[0].Kind, police, "")
	}
	return stance
}

func (c *Compiler) set(m *policy.Model, dir policy.Direction, lists []policy.RuleList) *Set {
	var d digest
	d.text("set", dir.String())
	nodes := nodeSelections{}
	for _, list := range lists {
		summary := c.summary(list)
		d.number(summary.digest)
		for _, selector := range summary.nodes {
			key := selector.String()
			nodes[key] = c.nodes.get(key, func() *nodeSelection { return selectNodes(m, selector) })
			d.number(nodes[key].digest)
		}
	}
	d.number(0) // as in earlier versions, so that an upgrade finds its sets in the maps
	id := SetID(d.sum())
	return c.sets.get(id, func() *Set { return newSet(id, lists, dir, nodes) })
}

func (c *Compiler) summary(list policy.RuleList) *listSummary {
	return c.lists.get(listKey{list.Owner, &list.Rules[0]}, func() *listSummary {
		summary := &listSummary{}
		if list.Selector != nil {
			summary.selector = list.Selector.String()
		}
		var d digest
		d.text(list.Owner.String())
		for _, rule := range list.Rules {
			digestRule(&d, rule)
			summary.weight += weigh(rule)
			for _, peer := range rule.Peers {
				if peer.Nodes != nil {
					summary.nodes = append(summary.nodes, peer.Nodes)
				}
			}
		}
		summary.digest = d.sum()
		return summary
	})
}
