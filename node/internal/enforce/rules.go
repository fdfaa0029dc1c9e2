//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// grace is how long rules stay in the maps after their last use, for the
// packets that were already being judged by them.
const grace = time.Second

// held is something in the rule maps.
type held[T any] struct {
	item T
	// unused is when it was first seen unused, or zero.
	unused time.Time
}

// expired reports whether the item has been unused for longer than the grace.
func (h *held[T]) expired(inUse bool, now time.Time) bool {
	switch {
	case inUse:
		h.unused = time.Time{}
	case h.unused.IsZero():
		h.unused = now
	}
	return !inUse && now.Sub(h.unused) > grace
}

// ruleStore keeps the rule maps. Every set in it has an entry for every class in
// it that matches, so any endpoint may meet any member at any moment.
type ruleStore struct {
	dp      *bpf.Datapath
	layers  map[compile.SetID]*held[*compile.Layer]
	sets    map[compile.SetID]*held[*compile.Set]
	classes map[compile.ClassID]*held[*compile.Class]
	// strays is held while the maps may have entries that the store does not
	// know: those of an earlier agent, or of a write that failed halfway.
	strays *held[struct{}]
	// classifier knows the selectors and port names of the sets.
	classifier *compile.Classifier
}

func newRuleStore(dp *bpf.Datapath) *ruleStore {
	return &ruleStore{
		dp:         dp,
		layers:     map[compile.SetID]*held[*compile.Layer]{},
		sets:       map[compile.SetID]*held[*compile.Set]{},
		classes:    map[compile.ClassID]*held[*compile.Class]{},
		strays:     &held[struct{}]{},
		classifier: compile.NewClassifier(),
	}
}

// addLayer writes a layer after all that it refers to. The programs deny by a
// layer that they cannot find, so a failure fails closed.
func (r *ruleStore) addLayer(layer *compile.Layer) error {
	if r.layers[layer.ID] != nil {
		return nil
	}
	for _, set := range layer.Sets {
		if err := r.addSet(set); err != nil {
			r.strays = &held[struct{}]{}
			return fmt.Errorf("write the rules of %s: %w", set.Policy(), err)
		}
	}
	if err := r.dp.PolicyLayerMap.Put(layer.ID, layer.Value()); err != nil {
		return fmt.Errorf("write policy_layer_map: %w", err)
	}
	r.layers[layer.ID] = &held[*compile.Layer]{item: layer}
	return nil
}

func (r *ruleStore) addSet(set *compile.Set) error {
	if r.sets[set.ID] != nil {
		return nil
	}
	for i, rule := range set.Rules {
		if err := create(r.dp.PolicyRuleMap, ruleKey(set, i), &bpf.Rule{Deny: flag(rule.Action != policy.Allow)}); err != nil {
			return fmt.Errorf("policy_rule_map: %w", err)
		}
	}
	for key, rules := range set.Peers() {
		if err := r.dp.PolicyPeerMap.Put(&key, &rules); err != nil {
			return fmt.Errorf("policy_peer_map: %w", err)
		}
	}
	for key, rules := range set.Ports() {
		if err := r.dp.PolicyPortMap.Put(&key, &rules); err != nil {
			return fmt.Errorf("policy_port_map: %w", err)
		}
	}
	for _, class := range r.classes {
		if err := r.pair(set, class.item); err != nil {
			return err
		}
	}
	r.sets[set.ID] = &held[*compile.Set]{item: set}
	r.classifier.Add(set)
	return nil
}

func (r *ruleStore) addClass(class *compile.Class) error {
	if r.classes[class.ID] != nil {
		return nil
	}
	for _, set := range r.sets {
		if err := r.pair(set.item, class); err != nil {
			r.strays = &held[struct{}]{}
			return err
		}
	}
	r.classes[class.ID] = &held[*compile.Class]{item: class}
	return nil
}

// selects reports whether a rule of any set matches the peers of a class. It takes
// a class that the store does not have for one that is matched.
func (r *ruleStore) selects(id compile.ClassID) bool {
	class := r.classes[id]
	if class == nil {
		return id != 0
	}
	for _, set := range r.sets {
		if len(set.item.Match(class.item)) > 0 {
			return true
		}
	}
	return false
}

// pair writes which rules of a set match a class.
func (r *ruleStore) pair(set *compile.Set, class *compile.Class) error {
	for key, rules := range set.Match(class) {
		if err := r.dp.PolicyClassMap.Put(&key, &rules); err != nil {
			return fmt.Errorf("policy_class_map: %w", err)
		}
	}
	return nil
}

func (r *ruleStore) unpair(set *compile.Set, class *compile.Class) error {
	var errs []error
	for key := range set.Match(class) {
		errs = append(errs, remove(r.dp.PolicyClassMap, key))
	}
	return errors.Join(errs...)
}

// collect deletes what has been out of use for the grace.
func (r *ruleStore) collect(now time.Time, layers map[compile.SetID]bool, members map[compile.ClassID]int) error {
	var errs []error
	sets := map[compile.SetID]bool{}
	for id, layer := range r.layers {
		if layer.expired(layers[id], now) {
			errs = append(errs, remove(r.dp.PolicyLayerMap, id))
			delete(r.layers, id)
			continue
		}
		for _, set := range layer.item.Sets {
			sets[set.ID] = true
		}
	}
	for id, set := range r.sets {
		if set.expired(sets[id], now) {
			errs = append(errs, r.removeSet(set.item))
		}
	}
	for id, class := range r.classes {
		if class.expired(members[id] > 0, now) {
			for _, set := range r.sets {
				errs = append(errs, r.unpair(set.item, class.item))
			}
			delete(r.classes, id)
		}
	}
	if r.strays != nil && r.strays.expired(false, now) {
		errs = append(errs, r.removeStrays())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("delete unused rules: %w", err)
	}
	return nil
}

func (r *ruleStore) removeSet(set *compile.Set) error {
	var errs []error
	for key := range set.Peers() {
		errs = append(errs, remove(r.dp.PolicyPeerMap, key))
	}
	for key := range set.Ports() {
		errs = append(errs, remove(r.dp.PolicyPortMap, key))
	}
	for _, class := range r.classes {
		errs = append(errs, r.unpair(set, class.item))
	}
	for i := range set.Rules {
		errs = append(errs, remove(r.dp.PolicyRuleMap, ruleKey(set, i)))
	}
	delete(r.sets, set.ID)
	r.classifier.Remove(set)
	return errors.Join(errs...)
}

func (r *ruleStore) removeStrays() error {
	r.strays = nil
	known := func(set uint64) bool { return r.sets[compile.SetID(set)] != nil }
	return errors.Join(
		prune(r.dp.PolicyLayerMap, func(id compile.SetID) bool { return r.layers[id] != nil }),
		prune(r.dp.PolicyPeerMap, func(k bpf.PeerKey) bool { return known(k.Set) }),
		prune(r.dp.PolicyPortMap, func(k bpf.PortKey) bool { return known(k.Set) }),
		prune(r.dp.PolicyRuleMap, func(k bpf.RuleKey) bool { return known(k.Set) }),
		prune(r.dp.PolicyClassMap, func(k bpf.ClassKey) bool {
			return known(k.Set) && r.classes[compile.ClassID(k.ClassId)] != nil
		}),
	)
}

func ruleKey(set *compile.Set, index int) bpf.RuleKey {
	return bpf.RuleKey{Set: uint64(set.ID), Index: uint32(index)}
}

func flag(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}
