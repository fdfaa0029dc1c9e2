//go:build linux

package enforce

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

const (
	// grace is how long rules stay in the maps after their last use, for the
	// packets that were already being judged by them.
	grace = time.Second
	// shortGrace replaces it when their room is needed.
	shortGrace = 50 * time.Millisecond
)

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

// storedSet is a set that a Pod asks for, or lately did. It may not be in the maps.
type storedSet struct {
	held[*compile.Set]

	// size leaves out the classes of known Pods.
	size    usage
	written bool
	// singlePorts counts its entries of policy_single_port_map, which size counts as policy_port_map's.
	singlePorts int
	// paired counts the set's entries of policy_class_map by class, and unpaired
	// those that are not written. pairs is the sum of both.
	paired, unpaired map[compile.ClassID]int
	pairs            int
}

func (s *storedSet) meet(class *compile.Class) {
	if n := len(s.item.Match(class)); n > 0 {
		s.unpaired[class.ID] = n
		s.pairs += n
	}
}

// ruleStore keeps the rule maps. It learns of sets and classes before it writes
// them, so that what they take is known in advance.
type ruleStore struct {
	dp *bpf.Datapath
	// layers holds only those that are written.
	layers  map[compile.SetID]*held[*compile.Layer]
	sets    map[compile.SetID]*storedSet
	classes map[compile.ClassID]*held[*compile.Class]
	// used counts what the store has written, of capacity.
	used, capacity usage
	// strays is held while the maps may have entries that the store does not
	// know: those of an earlier agent, or those that could not be deleted.
	strays *held[struct{}]
	// classifier knows the selectors and port names of the sets.
	classifier *compile.Classifier
}

func newRuleStore(cfg Config) *ruleStore {
	r := &ruleStore{
		dp:         cfg.Datapath,
		layers:     map[compile.SetID]*held[*compile.Layer]{},
		sets:       map[compile.SetID]*storedSet{},
		classes:    map[compile.ClassID]*held[*compile.Class]{},
		strays:     &held[struct{}]{},
		classifier: compile.NewClassifier(),
	}
	for m := range ruleMapCount {
		r.capacity[m] = cfg.capacity(m.String())
	}
	return r
}

// limit is what the rules in force may take: half of each map, so that whatever
// follows them can be written before they are deleted.
func (r *ruleStore) limit() usage { return r.capacity.over(2) }

// learnSet makes a set known, and writes nothing.
func (r *ruleStore) learnSet(set *compile.Set) {
	if r.sets[set.ID] != nil {
		return
	}
	s := &storedSet{paired: map[compile.ClassID]int{}, unpaired: map[compile.ClassID]int{}}
	s.item, s.size[ruleMap] = set, len(set.Rules)
	s.size[classMap] = len(set.Awaited())
	for range set.Peers() {
		s.size[peerMap]++
	}
	for range set.Peers6() {
		s.size[peer6Map]++
	}
	for range set.Ports() {
		s.size[portMap]++
	}
	for _, class := range r.classes {
		s.meet(class.item)
	}
	r.sets[set.ID] = s
	r.classifier.Add(set)
}

// learnClass makes a class known, and writes nothing.
func (r *ruleStore) learnClass(class *compile.Class) {
	if r.classes[class.ID] != nil {
		return
	}
	for _, set := range r.sets {
		set.meet(class)
	}
	r.classes[class.ID] = &held[*compile.Class]{item: class}
}

// class returns a known class, or nil.
func (r *ruleStore) class(id compile.ClassID) *compile.Class {
	if held := r.classes[id]; held != nil {
		return held.item
	}
	return nil
}

// selects reports whether a rule of any set matches the peers of a class. It takes
// a class that the store does not have for one that is matched.
func (r *ruleStore) selects(id compile.ClassID) bool {
	if r.classes[id] == nil {
		return id != 0
	}
	for _, set := range r.sets {
		if set.paired[id]+set.unpaired[id] > 0 {
			return true
		}
	}
	return false
}

// writeLayer writes a layer after its sets, which must be known. What fails is
// taken back.
func (r *ruleStore) writeLayer(layer *compile.Layer) error {
	if r.layers[layer.ID] != nil {
		return nil
	}
	for _, set := range layer.Sets {
		if err := r.writeSet(r.sets[set.ID]); err != nil {
			return err
		}
	}
	r.layers[layer.ID] = &held[*compile.Layer]{item: layer}
	r.used = r.used.plus(layerSize(layer))
	err := putAll(r.dp.PolicyClassMap, classMap, maps.All(layer.OwnPorts()))
	if err == nil {
		err = layerMap.failed(r.dp.PolicyLayerMap.Put(layer.ID, layer.Value()))
	}
	if err != nil {
		return errors.Join(err, r.eraseLayer(layer))
	}
	return nil
}

func (r *ruleStore) writeSet(s *storedSet) error {
	if s.written {
		return nil
	}
	s.written, r.used = true, r.used.plus(s.size)
	err := putAll(r.dp.PolicyPeerMap, peerMap, s.item.Peers())
	if err == nil {
		err = putAll(r.dp.PolicyPeer6Map, peer6Map, s.item.Peers6())
	}
	if err == nil {
		err = r.writePorts(s)
	}
	if err == nil {
		err = putAll(r.dp.PolicyClassMap, classMap, maps.All(s.item.Awaited()))
	}
	for i := 0; err == nil && i < len(s.item.Rules); i++ {
		action := s.item.Rules[i].Action
		err = ruleMap.failed(create(r.dp.PolicyRuleMap, ruleKey(s.item, i), &bpf.Rule{Deny: flag(action == policy.Deny), Pass: flag(action == policy.Pass)}))
	}
	if err != nil {
		return errors.Join(err, r.eraseSet(s))
	}
	return nil
}

// writePorts puts a single port into the hash if that has room, and all else into the trie.
func (r *ruleStore) writePorts(s *storedSet) error {
	for key, rules := range s.item.Ports() {
		if key.Prefixlen == compile.SinglePortBits && r.dp.PolicySinglePortMap.Put(&key, &rules) == nil {
			s.singlePorts++
			continue
		}
		if err := r.dp.PolicyPortMap.Put(&key, &rules); err != nil {
			return portMap.failed(err)
		}
	}
	return nil
}

// pair writes which rules of a set match the live classes, as far as there is room.
func (r *ruleStore) pair(s *storedSet, live func(compile.ClassID) bool) error {
	for id, n := range s.unpaired {
		if !live(id) {
			continue
		}
		if r.used[classMap]+n > r.capacity[classMap] {
			return classMap.failed(errNoRoom)
		}
		s.paired[id] = n
		r.used[classMap] += n
		if err := putAll(r.dp.PolicyClassMap, classMap, maps.All(s.item.Match(r.classes[id].item))); err != nil {
			return errors.Join(err, r.unpair(s, id))
		}
		delete(s.unpaired, id)
	}
	return nil
}

func (r *ruleStore) unpair(s *storedSet, id compile.ClassID) error {
	n := s.paired[id]
	if n == 0 {
		return nil
	}
	delete(s.paired, id)
	s.unpaired[id] = n
	r.used[classMap] -= n
	return removeAll(r.dp.PolicyClassMap, maps.All(s.item.Match(r.classes[id].item)))
}

func (r *ruleStore) eraseLayer(layer *compile.Layer) error {
	delete(r.layers, layer.ID)
	r.used = r.used.minus(layerSize(layer))
	return errors.Join(remove(r.dp.PolicyLayerMap, layer.ID), removeAll(r.dp.PolicyClassMap, maps.All(layer.OwnPorts())))
}

// eraseSet takes a set out of the maps. It stays known.
func (r *ruleStore) eraseSet(s *storedSet) error {
	if !s.written {
		return nil
	}
	s.written, s.singlePorts, r.used = false, 0, r.used.minus(s.size)
	errs := []error{
		removeAll(r.dp.PolicyPeerMap, s.item.Peers()),
		removeAll(r.dp.PolicyPeer6Map, s.item.Peers6()),
		removeAll(r.dp.PolicyPortMap, s.item.Ports()),
		removeAll(r.dp.PolicySinglePortMap, s.item.Ports()),
		removeAll(r.dp.PolicyClassMap, maps.All(s.item.Awaited())),
	}
	for id := range s.paired {
		errs = append(errs, r.unpair(s, id))
	}
	for i := range s.item.Rules {
		errs = append(errs, remove(r.dp.PolicyRuleMap, ruleKey(s.item, i)))
	}
	return errors.Join(errs...)
}

// inUse is what collect must keep.
type inUse struct {
	layers map[compile.SetID]*compile.Layer
	// asked holds the sets that Pods ask for. Those of no layer stay known, but not written.
	asked map[compile.SetID]bool
	class func(compile.ClassID) bool
}

// collect deletes what has been out of use for the grace, or with haste all that
// is out of use.
func (r *ruleStore) collect(now time.Time, use inUse, haste bool) error {
	var errs []error
	for id, layer := range r.layers {
		if keep := use.layers[id] != nil; layer.expired(keep, now) || haste && !keep {
			errs = append(errs, r.eraseLayer(layer.item))
		}
	}
	sets := map[compile.SetID]bool{}
	for _, layer := range use.layers {
		for _, set := range layer.Sets {
			sets[set.ID] = true
		}
	}
	// A layer that is written must find its sets, should it come back into use.
	for _, layer := range r.layers {
		for _, set := range layer.item.Sets {
			sets[set.ID] = true
		}
	}
	for id, set := range r.sets {
		if set.expired(sets[id], now) || haste && !sets[id] {
			errs = append(errs, r.eraseSet(set))
			if !use.asked[id] {
				delete(r.sets, id)
				r.classifier.Remove(set.item)
			}
		}
	}
	for id, class := range r.classes {
		if keep := use.class(id); class.expired(keep, now) || haste && !keep {
			for _, set := range r.sets {
				errs = append(errs, r.unpair(set, id))
				set.pairs -= set.unpaired[id]
				delete(set.unpaired, id)
			}
			delete(r.classes, id)
		}
	}
	if !haste && r.strays != nil && r.strays.expired(false, now) {
		errs = append(errs, r.removeStrays())
	}
	if err := errors.Join(errs...); err != nil {
		r.strays = &held[struct{}]{}
		return fmt.Errorf("delete unused rules: %w", err)
	}
	return nil
}

func (r *ruleStore) removeStrays() error {
	r.strays = nil
	written := func(id uint64) bool { set := r.sets[compile.SetID(id)]; return set != nil && set.written }
	return errors.Join(
		prune(r.dp.PolicyLayerMap, func(id compile.SetID) bool { return r.layers[id] != nil }),
		prune(r.dp.PolicyPeerMap, func(k bpf.PeerKey) bool { return written(k.Set) }),
		prune(r.dp.PolicyPeer6Map, func(k bpf.Peer6Key) bool { return written(k.Set) }),
		prune(r.dp.PolicyPortMap, func(k bpf.PortKey) bool { return written(k.Set) }),
		prune(r.dp.PolicySinglePortMap, func(k bpf.PortKey) bool { return written(k.Set) }),
		prune(r.dp.PolicyRuleMap, func(k bpf.RuleKey) bool { return written(k.Set) }),
		prune(r.dp.PolicyClassMap, func(k bpf.ClassKey) bool {
			class := compile.ClassID(k.ClassId)
			return written(k.Set) && (class == compile.AwaitedClass || r.sets[compile.SetID(k.Set)].paired[class] > 0 || r.layers[compile.SetID(k.ClassId)] != nil)
		}),
	)
}

func putAll[K comparable](m *ebpf.Map, name ruleMapID, entries iter.Seq2[K, bpf.RuleBitmap]) error {
	for key, rules := range entries {
		if err := m.Put(&key, &rules); err != nil {
			return name.failed(err)
		}
	}
	return nil
}

func removeAll[K comparable](m *ebpf.Map, entries iter.Seq2[K, bpf.RuleBitmap]) (err error) {
	for key := range entries {
		err = cmp.Or(err, remove(m, key))
	}
	return err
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
