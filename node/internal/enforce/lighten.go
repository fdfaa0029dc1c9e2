//go:build linux

package enforce

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// lighten takes out of a claim's layer what closes nothing, and reports whether there was any.
func (s *round) lighten(c *claim) bool {
	whole, pod := *c.layer, c.endpoint.Pod
	if whole.Kind != policy.LayerNetworkPolicy || c.whole != nil {
		return false
	}
	collect := s.model.Layers
	if c.audited {
		collect = s.model.IntendedLayers
	}
	layers := collect(pod, c.dir)
	light := layers[slices.IndexFunc(layers, func(l policy.Layer) bool { return l.Kind == whole.Kind })].Lightened()
	if len(light.Owners) == len(whole.Owners) {
		return false
	}
	c.whole, *c.layer = whole, nil
	if len(light.Owners) > 0 {
		*c.layer = s.compiler.Stance(s.model, pod, c.dir, []policy.Layer{light}).Layers[0]
		s.ask(*c.layer)
	}
	return true
}

// restoreLightened gives the room that is left to whole layers: first to the enforced ones, and of those to the smallest.
func (s *round) restoreLightened(claims []*claim, b *budget, limit usage) {
	claims = slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool { return c.whole == nil })
	for _, c := range claims {
		c.size = b.cost(c.whole)
	}
	slices.SortStableFunc(claims, func(x, y *claim) int {
		return cmp.Or(cmp.Compare(flag(x.audited), flag(y.audited)), cmp.Compare(x.size.sum(), y.size.sum()))
	})
	for _, c := range claims {
		if full, lacks := b.lacks(c.whole, limit); lacks {
			c.why = s.cfg.noRoom(full.String(), "these rules")
			continue
		}
		b.take(c.whole)
		*c.layer, c.whole, c.granted = c.whole, nil, true
	}
}

// reportLightened records what an enforced claim has lost, if anything.
func (s *round) reportLightened(c *claim) {
	if c.whole == nil || c.audited {
		return
	}
	lost := c.whole.Owners
	if light := *c.layer; light != nil {
		lost = slices.DeleteFunc(slices.Clone(lost), func(ref policy.Ref) bool { return slices.Contains(light.Owners, ref) })
	}
	c.endpoint.Lightened[c.dir] = c.why
	s.goesWithout(c.endpoint, c.dir, lost, c.why)
}

// reportLeftOut records the allow-lists that would take a Pod past the limit on its rules.
func (s *round) reportLeftOut(ep *Endpoint, dir policy.Direction, layers []policy.Layer) {
	for _, layer := range layers {
		if len(layer.LeftOut) > 0 {
			s.goesWithout(ep, dir, layer.LeftOut, fmt.Sprintf("the Pod would have more than %d rules", policy.MaxRules))
		}
	}
}

// goesWithout names the first few policies that a Pod's layer lacks. There may be thousands, for every Pod.
func (s *round) goesWithout(ep *Endpoint, dir policy.Direction, lost []policy.Ref, why string) {
	names := policy.Describe(lost[:min(len(lost), maxNamed)]...)
	if more := len(lost) - maxNamed; more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	s.fail(ep.Name.Ref(), fmt.Errorf("%s goes without %s: %s", dir, names, why))
}
