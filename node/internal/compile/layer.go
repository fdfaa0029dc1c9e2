package compile

import (
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Layer is a policy.Layer, ready for the maps. It is immutable.
type Layer struct {
	ID     SetID
	Kind   policy.LayerKind
	Owners []policy.Ref
	Sets   []*Set
	Open   bool
	Fault  string
}

// Value returns the layer's entry of policy_layer_map.
func (l *Layer) Value() bpf.Layer {
	var v bpf.Layer
	for i, set := range l.Sets {
		v.Sets[i] = uint64(set.ID)
	}
	if l.Open {
		v.Open = 1
	}
	return v
}

// Closed returns a layer with no rules, which denies everything for the reason given.
func Closed(kind policy.LayerKind, owners []policy.Ref, fault string) *Layer {
	return (&Layer{Kind: kind, Owners: owners, Fault: fault}).identify()
}

func (l *Layer) identify() *Layer {
	var d digest
	d.text("layer", l.Kind.String(), policy.JoinRefs(l.Owners), l.Fault)
	d.flag(l.Open)
	for _, set := range l.Sets {
		d.number(uint64(set.ID))
	}
	l.ID = SetID(d.sum())
	return l
}

// Stance is the layers of one direction of one Pod.
type Stance struct {
	Layers []*Layer
	// PolicedBy names the objects that police the direction, or is nil. It is
	// never evaluated.
	PolicedBy *Layer
}

// Compiler compiles stances, and remembers the sets that recur among them.
type Compiler struct {
	current, previous map[setKey]*Set
}

// setKey relies on objects being immutable: the same slice holds the same rules.
type setKey struct {
	owner policy.Ref
	dir   policy.Direction
	first *policy.Rule
}

// NextRound forgets the sets that no stance has used since the last call.
func (c *Compiler) NextRound() { c.previous, c.current = c.current, map[setKey]*Set{} }

// Stance compiles the layers of one direction.
func (c *Compiler) Stance(layers []policy.Layer, dir policy.Direction) Stance {
	var stance Stance
	var police []policy.Ref
	for i, layer := range layers {
		l := &Layer{Kind: layer.Kind, Owners: layer.Owners, Open: layer.Open, Fault: layer.Fault}
		for _, list := range layer.Lists {
			if len(list.Rules) > 0 {
				l.Sets = append(l.Sets, c.set(list, dir))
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

func (c *Compiler) set(list policy.RuleList, dir policy.Direction) *Set {
	key := setKey{list.Owner, dir, &list.Rules[0]}
	set := c.current[key]
	if set == nil {
		if set = c.previous[key]; set == nil {
			set = newSet(list, dir)
		}
		c.current[key] = set
	}
	return set
}
