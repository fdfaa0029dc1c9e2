//go:build linux

package enforce

import (
	"fmt"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// legacy is what the sets of an earlier agent, which this one does not know, say
// about that agent's classes.
//
// Peers get their new classes just before the Pods switch to their new sets. If
// the rules changed while no agent ran, the old sets would not know the new
// classes, and deny in between what both allow.
type legacy map[compile.ClassID]map[bpf.ClassKey]bpf.RuleBitmap

// readLegacy follows the first writeRules.
func (r *ruleStore) readLegacy() (legacy, error) {
	var (
		found = legacy{}
		key   bpf.ClassKey
		rules bpf.RuleBitmap
	)
	all := r.dp.PolicyClassMap.Iterate()
	for all.Next(&key, &rules) {
		if id := compile.ClassID(key.ClassId); r.sets[compile.SetID(key.Set)] == nil {
			if found[id] == nil {
				found[id] = map[bpf.ClassKey]bpf.RuleBitmap{}
			}
			found[id][key] = rules
		}
	}
	if err := all.Err(); err != nil {
		return nil, fmt.Errorf("read policy_class_map: %w", err)
	}
	return found, nil
}

// bridge returns a class that is the new one to the new sets, and the old one to the old.
func (r *ruleStore) bridge(l legacy, old compile.ClassID, class *compile.Class) (*compile.Class, error) {
	if l[old] == nil || class != nil && class.ID == old {
		return class, nil
	}
	class = class.Succeeding(old)
	if r.classes[class.ID] != nil {
		return class, nil
	}
	for key, rules := range l[old] {
		key.ClassId = uint64(class.ID)
		if err := r.dp.PolicyClassMap.Put(&key, &rules); err != nil {
			return class, fmt.Errorf("policy_class_map: %w", err)
		}
	}
	return class, nil
}
