//go:build linux

package flowlog

import (
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// losses counts lost events by their stage.
type losses map[nodev1.LossStage]uint64

func (l losses) add(list []*nodev1.Loss) {
	for _, loss := range list {
		l[loss.GetStage()] += loss.GetCount()
	}
}

func (l losses) remove(list []*nodev1.Loss) {
	for _, loss := range list {
		if l[loss.GetStage()] -= loss.GetCount(); l[loss.GetStage()] == 0 {
			delete(l, loss.GetStage())
		}
	}
}

// list returns the counts in the order of their stages.
func (l losses) list() (list []*nodev1.Loss) {
	for _, stage := range slices.Sorted(maps.Keys(l)) {
		list = append(list, &nodev1.Loss{Stage: stage, Count: l[stage]})
	}
	return list
}
