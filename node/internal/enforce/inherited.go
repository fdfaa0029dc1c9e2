//go:build linux

package enforce

import (
	"fmt"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// inheritedMatches holds, by class, the entries of policy_class_map that the previous
// agent wrote for sets that this one does not have.
//
// Peers get their new classes just before the Pods switch to their new sets. If
// the rules changed while no agent ran, the old sets would not know the new
// classes, and deny in between what both allow.
type inheritedMatches map[compile.ClassID]map[bpf.ClassKey]bpf.RuleBitmap

// readInherited reads those entries. Call it after the first writeRules.
func (r *ruleStore) readInherited() (inheritedMatches, error) {
	var (
		found = inheritedMatches{}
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

// transitionalClass returns a class that the new sets match as they match class, and
// the previous agent's sets as they match old.
func (r *ruleStore) transitionalClass(inherited inheritedMatches, old compile.ClassID, class *compile.Class) (*compile.Class, error) {
	if inherited[old] == nil || class != nil && class.ID == old {
		return class, nil
	}
	class = class.Succeeding(old)
	if r.classes[class.ID] != nil {
		return class, nil
	}
	for key, rules := range inherited[old] {
		key.ClassId = uint64(class.ID)
		if err := r.dp.PolicyClassMap.Put(&key, &rules); err != nil {
			return class, fmt.Errorf("policy_class_map: %w", err)
		}
	}
	return class, nil
}
