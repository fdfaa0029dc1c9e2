package epochs

import (
	"context"
	"fmt"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

// addEarlier puts before each node's bumps the epochs that only its conntrack
// entries still tell of: those outlive an agent, and its bumps do not. It returns
// a warning for each node whose entries could not all be counted.
func addEarlier(ctx context.Context, source view.Source, bumps map[string][]*nodev1.Epoch) (warnings []string) {
	nodesByOldest := map[uint32][]string{}
	for node, list := range bumps {
		if len(list) > 0 && list[0].GetEpoch() > 1 {
			nodesByOldest[list[0].GetEpoch()] = append(nodesByOldest[list[0].GetEpoch()], node)
		}
	}
	for oldest, nodes := range nodesByOldest {
		only, err := source.Only(nodes...)
		if err != nil {
			warnings = append(warnings, err.Error())
			continue
		}
		for _, result := range only.Dump(ctx, maprows.Request(source, conntrack.Map, fmt.Sprint("epoch<", oldest))) {
			if result.Err != nil || result.Value.Cut {
				warnings = append(warnings, result.Node+" has uncounted entries")
			}
			if result.Err != nil {
				continue
			}
			entries, column := map[uint32]uint32{}, result.Value.Index("epoch")
			for i := range result.Value.Rows {
				entries[uint32(result.Value.Rows[i].Value(column).Number&0xffffffff)]++
			}
			var earlier []*nodev1.Epoch
			for _, epoch := range slices.Sorted(maps.Keys(entries)) {
				earlier = append(earlier, &nodev1.Epoch{Epoch: epoch, Entries: entries[epoch]})
			}
			bumps[result.Node] = append(earlier, bumps[result.Node]...)
		}
	}
	slices.Sort(warnings)
	return warnings
}
