//go:build linux

package enforce

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

var errNoRoom = errors.New("the map is full")

// capacity returns the entries that a map takes.
func (c Config) capacity(name string) int {
	return cmp.Or(c.MapEntries[name], int(c.Datapath.Maps[name].MaxEntries()))
}

// noRoom says that something does not fit a map. Events and explain quote it.
func (c Config) noRoom(name, what string) string {
	return fmt.Sprintf("node %s has no room in %s for %s", c.Node, name, what)
}

// ruleMapID is one of the maps that hold rules.
type ruleMapID int

const (
	layerMap ruleMapID = iota
	ruleMap
	peerMap
	peer6Map
	portMap
	classMap
	ruleMapCount
)

func (m ruleMapID) String() string {
	return [...]string{"policy_layer_map", "policy_rule_map", "policy_peer_map", "policy_peer6_map", "policy_port_map", "policy_class_map"}[m]
}

// failed names the map in an error, unless that is nil.
func (m ruleMapID) failed(err error) error {
	if err != nil {
		return fmt.Errorf("write %s: %w", m, err)
	}
	return nil
}

// usage counts entries in each of the rule maps.
type usage [ruleMapCount]int

func (u usage) plus(other usage) usage {
	for m := range u {
		u[m] += other[m]
	}
	return u
}

func (u usage) minus(other usage) usage {
	for m := range u {
		u[m] -= other[m]
	}
	return u
}

func (u usage) over(n int) usage {
	for m := range u {
		u[m] /= n
	}
	return u
}

func (u usage) sum() (n int) {
	for _, entries := range u {
		n += entries
	}
	return n
}

// exceeds returns the first map in which u is above a limit, if there is one.
func (u usage) exceeds(limit usage) (ruleMapID, bool) {
	for m := range ruleMapCount {
		if u[m] > limit[m] {
			return m, true
		}
	}
	return 0, false
}

func (u usage) within(limit usage) bool {
	_, exceeds := u.exceeds(limit)
	return !exceeds
}

// layerSize returns what a layer takes beside its sets.
func layerSize(layer *compile.Layer) usage {
	return usage{layerMap: 1, classMap: len(layer.OwnPorts())}
}

// claim is one layer that one Pod asks for.
type claim struct {
	// layer points into the endpoint, where a refusal replaces it. It points to nil if lighten has left nothing.
	layer **compile.Layer
	// whole is the layer as it was asked for, while a lighter one has its place, and why says what made it so.
	whole *compile.Layer
	why   string

	endpoint *Endpoint
	dir      policy.Direction
	audited  bool
	// inForce is set if the Pod has this layer now, or one that is no smaller.
	inForce bool

	size    usage
	granted bool
}

func (c *claim) namespace() string { return c.endpoint.Name.Namespace() }

// budget adds up layers. What several share counts once.
type budget struct {
	setSize func(*compile.Set) usage
	taken   map[compile.SetID]bool
	total   usage
}

func newBudget(setSize func(*compile.Set) usage) *budget {
	return &budget{setSize: setSize, taken: map[compile.SetID]bool{}}
}

// cost returns what a layer would add.
func (b *budget) cost(layer *compile.Layer) usage {
	if b.taken[layer.ID] {
		return usage{}
	}
	cost := layerSize(layer)
	for _, set := range layer.Sets {
		if !b.taken[set.ID] {
			cost = cost.plus(b.setSize(set))
		}
	}
	return cost
}

// lacks returns a map in which a layer would go above a limit, if there is one.
func (b *budget) lacks(layer *compile.Layer, limit usage) (ruleMapID, bool) {
	return b.total.plus(b.cost(layer)).exceeds(limit)
}

func (b *budget) take(layer *compile.Layer) {
	b.total, b.taken[layer.ID] = b.total.plus(b.cost(layer)), true
	for _, set := range layer.Sets {
		b.taken[set.ID] = true
	}
}

// grantAll grants the claims if all of them fit within a limit, and reports whether they do.
func (b *budget) grantAll(claims []*claim, limit usage) bool {
	for _, c := range claims {
		b.take(*c.layer)
	}
	for _, c := range claims {
		c.granted = b.total.within(limit)
	}
	return b.total.within(limit)
}

// share grants the claims that fit within a limit. First each namespace gets up to
// an equal part, so none can starve another. The rest goes to what is in force, then
// to the smallest claims, and last to audited ones, which drop no packet.
func (b *budget) share(claims []*claim, limit usage) {
	parts := map[string]usage{}
	for _, c := range claims {
		c.size, parts[c.namespace()] = b.cost(*c.layer), usage{}
	}
	slices.SortStableFunc(claims, func(x, y *claim) int {
		return cmp.Or(cmp.Compare(flag(x.audited), flag(y.audited)), cmp.Compare(flag(y.inForce), flag(x.inForce)), cmp.Compare(x.size.sum(), y.size.sum()))
	})
	// A namespace's new claims must not push out what it has in force beyond its part.
	beyond := map[string]bool{}
	for _, c := range claims {
		part := parts[c.namespace()].plus(b.cost(*c.layer))
		if !part.within(limit.over(len(parts))) {
			beyond[c.namespace()] = beyond[c.namespace()] || c.inForce
		} else if !c.audited && (c.inForce || !beyond[c.namespace()]) {
			b.take(*c.layer)
			c.granted, parts[c.namespace()] = true, part
		}
	}
	for _, c := range claims {
		if !c.granted && b.total.plus(b.cost(*c.layer)).within(limit) {
			b.take(*c.layer)
			c.granted = true
		}
	}
}
