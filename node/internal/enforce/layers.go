//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// writeRules writes the layers that the endpoints ask for. One that does not fit loses its allow-lists.
// If that is not enough it is replaced by a layer that denies and says why, and nothing of it is written.
func (s *round) writeRules() {
	claims := s.claims()
	s.asked = map[compile.SetID]bool{}
	for _, c := range claims {
		s.ask(*c.layer)
	}
	s.classify()
	s.grant(claims)

	s.layers = map[compile.SetID]*compile.Layer{}
	for _, c := range claims {
		if c.granted {
			s.layers[(*c.layer).ID] = *c.layer
		}
	}
	s.makeRoom()
	s.writeGranted(claims)
	for _, c := range claims {
		s.reportLightened(c)
	}
	for _, ep := range s.next.Endpoints {
		for _, stance := range []*compile.Stance{&ep.Stances[0], &ep.Stances[1], &ep.Audits[0], &ep.Audits[1]} {
			stance.Layers = slices.DeleteFunc(stance.Layers, func(l *compile.Layer) bool { return l == nil })
		}
	}
	// Peers get their new classes just before the Pods leave their old sets. If those
	// cannot learn the classes, they deny new flows for that moment.
	for layer := range s.State().Layers() {
		if s.layers[layer.ID] == nil && s.rules.layers[layer.ID] != nil {
			_ = s.pairLayer(layer, func(policy.Ref, error) {})
		}
	}
	s.reportLayers()
}

// ask makes the sets of a layer known.
func (s *round) ask(layer *compile.Layer) {
	for _, set := range layer.Sets {
		s.rules.learnSet(set)
		s.asked[set.ID] = true
	}
}

// writeGranted writes each granted layer once, and leaves in s.layers those that are written.
func (s *round) writeGranted(claims []*claim) {
	failures := map[compile.SetID]error{}
	write := func(layer *compile.Layer) error {
		err, tried := failures[layer.ID]
		if tried {
			return err
		}
		if err = s.rules.writeLayer(layer); err == nil {
			err = s.pairLayer(layer, s.fail)
		}
		if s.layers[layer.ID], failures[layer.ID] = layer, err; err != nil {
			delete(s.layers, layer.ID)
		}
		return err
	}
	for _, c := range claims {
		for c.granted && *c.layer != nil {
			err := write(*c.layer)
			if err == nil {
				break
			}
			if why := fmt.Sprintf("node %s could not store these rules: %v", s.cfg.Node, err); s.lighten(c) {
				c.why = why
			} else {
				c.refuse(why)
			}
		}
	}
}

// pairLayer tells the sets of a written layer of the classes that will have members. A set that
// only allows fails closed by what it misses, which is reported. Any other would let
// peers through, so its layer is taken out of the map, and the programs deny by it.
func (s *round) pairLayer(layer *compile.Layer, report func(policy.Ref, error)) error {
	for _, set := range layer.Sets {
		switch err := s.rules.pair(s.rules.sets[set.ID], s.willHaveMembers); {
		case err == nil:
		case set.RestrictsByClass():
			return errors.Join(err, s.rules.eraseLayer(layer))
		default:
			report(set.Owners[0], fmt.Errorf("its rules miss some of the Pods that they select: %w", err))
		}
	}
	return nil
}

// claims lists the layers that the endpoints ask for.
func (s *round) claims() (claims []*claim) {
	for _, ep := range s.next.Endpoints {
		for _, dir := range policy.Directions() {
			for i := range ep.Stances[dir].Layers {
				claims = append(claims, &claim{layer: &ep.Stances[dir].Layers[i], endpoint: ep, dir: dir})
			}
			for i := range ep.Audits[dir].Layers {
				claims = append(claims, &claim{layer: &ep.Audits[dir].Layers[i], endpoint: ep, dir: dir, audited: true})
			}
		}
	}
	return claims
}

// refuse has the claim's direction deny everything. The programs deny by a layer that
// they cannot find, so that takes no room. A layer with a fault of its own keeps it.
func (c *claim) refuse(why string) {
	c.granted, c.whole = false, nil
	if (*c.layer).Fault == "" {
		*c.layer = (*c.layer).Refused(why)
	}
}

// grant decides which claims fit.
func (s *round) grant(claims []*claim) {
	limit := s.rules.limit()
	// This also counts the classes on their way out, which saves looking at each.
	atMost := newBudget(func(set *compile.Set) usage {
		stored := s.rules.sets[set.ID]
		return stored.size.plus(usage{classMap: stored.pairs})
	})
	sizes := map[compile.SetID]usage{}
	setSize := func(set *compile.Set) usage {
		if _, known := sizes[set.ID]; !known {
			stored := s.rules.sets[set.ID]
			sizes[set.ID] = stored.size.plus(usage{classMap: s.liveEntries(stored.paired) + s.liveEntries(stored.unpaired)})
		}
		return sizes[set.ID]
	}
	if atMost.grantAll(claims, limit) || newBudget(setSize).grantAll(claims, limit) {
		return
	}

	// What closes nothing gets only the room that is left, so it never has a layer refused.
	for _, c := range claims {
		inForce := func() bool { return !c.audited && *c.layer != nil && s.inForce(c, newBudget(setSize)) }
		c.inForce = inForce()
		c.inForce = s.lighten(c) && inForce() || c.inForce
	}
	b := newBudget(setSize)
	b.share(slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool { return *c.layer == nil }), limit)
	for _, c := range claims {
		if !c.granted && *c.layer != nil {
			full, _ := b.lacks(*c.layer, limit)
			c.refuse(s.cfg.noRoom(full.String(), "these rules"))
		}
	}
	s.restoreLightened(claims, b, limit)
}

// inForce reports whether a Pod has the layer that it claims, or one that is no smaller.
func (s *round) inForce(c *claim, empty *budget) bool {
	layer := *c.layer
	// After a restart only the map tells.
	entry := s.endpoints.entries[uint32(c.endpoint.Link.Index)]
	for _, v := range []bpf.Stance{entry.Ingress, entry.Egress} {
		if slices.Contains([]uint64{v.Acl, v.Groups, v.Admin, v.Netpol, v.Baseline}, uint64(layer.ID)) {
			return true
		}
	}
	old := s.State().Endpoint(c.endpoint.Name)
	return old != nil && slices.ContainsFunc(old.Stances[c.dir].Layers, func(l *compile.Layer) bool {
		return l.Kind == layer.Kind && !l.Unfit && empty.cost(layer).within(empty.cost(l))
	})
}

// liveEntries sums counts by class, over the classes that will have members.
func (s *round) liveEntries(byClass map[compile.ClassID]int) (sum int) {
	for id, n := range byClass {
		if s.willHaveMembers(id) {
			sum += n
		}
	}
	return sum
}

// makeRoom cuts short the grace of unused rules, if the granted layers need their room.
func (s *round) makeRoom() {
	need := newBudget(func(set *compile.Set) (missing usage) {
		stored := s.rules.sets[set.ID]
		if !stored.written {
			missing = stored.size
		}
		return missing.plus(usage{classMap: s.liveEntries(stored.unpaired)})
	})
	need.total = s.rules.used
	for id, layer := range s.layers {
		if need.take(layer); s.rules.layers[id] != nil {
			need.total = need.total.minus(layerSize(layer))
		}
	}
	if need.total.within(s.rules.capacity) {
		return
	}
	// Only what is in force stays. That takes at most half, and so do the granted layers.
	use := inUse{layers: map[compile.SetID]*compile.Layer{}, asked: s.asked, class: func(id compile.ClassID) bool { return s.hasMembers(id) || s.willHaveMembers(id) }}
	for layer := range s.State().Layers() {
		use.layers[layer.ID] = layer
	}
	time.Sleep(shortGrace)
	s.check(s.rules.collect(s.now, use, true))
}

// reportLayers names the layers for events, and records those that fail closed.
func (s *round) reportLayers() {
	for _, ep := range s.next.Endpoints {
		for _, dir := range policy.Directions() {
			for _, err := range s.noteStance(ep.Stances[dir]) {
				if s.cfg.Datapath.Observes() {
					s.warn(ep.Name.Ref(), "%s would deny everything if the node enforced: %v", dir, err)
				} else {
					s.fail(ep.Name.Ref(), fmt.Errorf("%s denies everything: %w", dir, err))
				}
			}
			audited := ep.Audits[dir]
			audited.Layers = slices.DeleteFunc(slices.Clone(audited.Layers), ep.Stances[dir].Has)
			for _, err := range s.noteStance(audited) {
				s.warn(ep.Name.Ref(), "%s would deny everything without audit: %v", dir, err)
			}
		}
	}
}

// noteStance names the layers of one direction, and returns why any of them fails closed.
func (s *round) noteStance(stance compile.Stance) (faults []error) {
	if stance.PolicedBy != nil {
		s.cfg.Names.NoteLayer(stance.PolicedBy, s.now)
	}
	for _, layer := range stance.Layers {
		s.cfg.Names.NoteLayer(layer, s.now)
		if layer.Unfit {
			faults = append(faults, fmt.Errorf("%s: %s", policy.Describe(layer.Owners...), layer.Fault))
		} else if layer.Fault != "" {
			faults = append(faults, errors.New(layer.Fault))
		}
	}
	return faults
}
