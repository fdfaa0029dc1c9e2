package compile

import "github.com/juneau-top/juneau-top/internal/policy"

// Class is what rules can tell about a peer beyond its address. The Pods of a
// class share their entries of policy_class_map, so one more costs one write.
type Class struct {
	ID     ClassID
	Groups []string
}

// ClassOf returns a Pod's class, or nil when only its address can match.
func ClassOf(pod *policy.Pod) *Class {
	if len(pod.Groups) == 0 {
		return nil
	}
	var d digest
	d.text(pod.Groups...)
	return &Class{ID: ClassID(d.sum()), Groups: pod.Groups}
}
