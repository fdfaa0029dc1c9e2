package client

import (
	"cmp"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// Edit is one edit of a cluster, with every node that saw it.
type Edit struct {
	// Edit is as the first node saw it.
	*nodev1.Edit
	Cluster string
	// Nodes are in the order in which they put it into force, and Epochs has each one's epoch afterwards.
	Nodes  []string
	Epochs map[string]uint32
}

// IsPolicy reports whether the edit is one of policy, of a node's mode or of labels, rather than an agent's start or a Pod that came or went.
func (e Edit) IsPolicy() bool {
	return e.GetCause() == nodev1.Cause_CAUSE_POLICY || e.GetCause() == nodev1.Cause_CAUSE_MODE || e.GetBefore() != nil && e.GetAfter() != nil
}

// editSpread is how much later than the first a node may see the same edit.
const editSpread = time.Minute

// EditsOf merges the nodes' edits, oldest first. An edit that a node missed counts as the latest like it that the others saw.
func EditsOf(results Results[*nodev1.History]) []Edit {
	var seen []Edit
	for _, r := range results.Answers() {
		for _, e := range r.Value.GetEdits() {
			seen = append(seen, Edit{Edit: e, Cluster: r.Value.GetCluster(), Nodes: []string{r.Node}})
		}
	}
	slices.SortStableFunc(seen, func(a, b Edit) int { return cmp.Compare(a.GetTime(), b.GetTime()) })

	type kind struct {
		cluster, object, detail string
		operation               nodev1.Operation
		// cause is set only without an object. With one it may differ between the nodes.
		cause nodev1.Cause
	}
	var merged []Edit
	alike := map[kind][]int{}
	for _, e := range seen {
		node, change := e.Nodes[0], e.GetChange()
		k := kind{cluster: e.Cluster, object: change.GetObject(), detail: change.GetDetail(), operation: change.GetOperation()}
		if k.object == "" {
			k.cause = e.GetCause()
		}
		same := -1
		for _, i := range slices.Backward(alike[k]) {
			if _, has := merged[i].Epochs[node]; has || time.Duration(e.GetTime()-merged[i].GetTime()) > editSpread && (same >= 0 || !e.GetMissed()) {
				break
			}
			same = i
		}
		if same < 0 {
			same, alike[k] = len(merged), append(alike[k], len(merged))
			merged = append(merged, Edit{Edit: e.Edit, Cluster: e.Cluster, Epochs: map[string]uint32{}})
		}
		merged[same].Nodes, merged[same].Epochs[node] = append(merged[same].Nodes, node), e.GetEpoch()
	}
	return merged
}
