package remote

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// These bound each Pod's JSON and that of the namespace's labels. The largest slice then fits the 1.5 MiB of etcd.
const (
	maxPodBytes    = 8 << 10
	maxLabelsBytes = 64 << 10
)

// maxPods bounds what one cluster can add to every agent's memory. No node has room for more addresses.
const maxPods = 1 << 18

// content is what the slices of one cluster should hold.
type content struct {
	// namespaces has only those that the selector picks.
	namespaces map[string]labelSet
	pods       map[types.NamespacedName]pod
	// oversized names the Pods that are left out for their size.
	oversized []string
}

// choose picks the Pods to mirror. It keeps and changes the map of Pods.
func choose(selector labels.Selector, namespaces map[types.NamespacedName]labelSet, pods map[types.NamespacedName]pod) content {
	c := content{namespaces: map[string]labelSet{}, pods: pods}
	for key, set := range namespaces {
		if selector.Empty() || selector.Matches(set.decode()) {
			c.namespaces[key.Name] = set
		}
	}
	// This comes first, since a Pod that is not mirrored can take over an address too.
	dropReplaced(pods)
	for key, p := range pods {
		set, picked := c.namespaces[key.Namespace]
		if !picked {
			delete(pods, key)
		} else if p.entry.size() > maxPodBytes || set.size() > maxLabelsBytes {
			// With only some of its labels, a Pod could match a selector that excludes it.
			delete(pods, key)
			c.oversized = append(c.oversized, key.String())
		}
	}
	return c
}

// onlyMirrored leaves out the Pods that no slice has yet. The others are still updated and revoked.
func (c *content) onlyMirrored(have []*slice) {
	kept := map[types.NamespacedName]pod{}
	for _, s := range have {
		for _, m := range s.pods {
			key := types.NamespacedName{Namespace: s.namespace, Name: m.name}
			if p, wanted := c.pods[key]; wanted {
				kept[key] = p
			}
		}
	}
	c.pods = kept
}

// dropReplaced removes each Pod whose address has gone to another: to one that is not terminating, or else to the newer.
func dropReplaced(pods map[types.NamespacedName]pod) {
	holders := make(map[netip.Addr]types.NamespacedName, len(pods))
	var replaced []types.NamespacedName
	for key, p := range pods {
		for _, addr := range p.addresses {
			switch holder, held := holders[addr]; {
			case !addr.IsValid():
			case !held:
				holders[addr] = key
			case p.replaces(pods[holder]):
				holders[addr], replaced = key, append(replaced, holder)
			default:
				replaced = append(replaced, key)
			}
		}
	}
	for _, key := range replaced {
		delete(pods, key)
	}
}

func (p pod) replaces(other pod) bool {
	if p.terminating != other.terminating {
		return other.terminating
	}
	return cmp.Or(cmp.Compare(p.created, other.created), cmp.Compare(p.entry.text.Value(), other.entry.text.Value())) > 0
}

// plan returns the slices to write, where one without Pods is to be deleted. A Pod stays
// in its slice, so that no agent sees it go and come. plan uses up want.
func plan(cluster *v1alpha1.RemoteCluster, have []*slice, want content) []*slice {
	taken, roomy, writes := map[string]bool{}, map[string][]*slice{}, map[*slice]bool{}
	for _, old := range have {
		next := *old
		next.owner, next.labels, next.pods = cluster.UID, want.namespaces[old.namespace], make([]member, 0, len(old.pods))
		for _, m := range old.pods {
			key := types.NamespacedName{Namespace: old.namespace, Name: m.name}
			if p, wanted := want.pods[key]; wanted {
				next.pods = append(next.pods, member{m.name, p.entry})
				delete(want.pods, key)
			}
		}
		taken[old.name] = true
		if next.owner == old.owner && next.labels == old.labels && len(next.pods) > 0 && slices.Equal(next.pods, old.pods) {
			roomy[old.namespace] = append(roomy[old.namespace], &next)
		} else {
			// New Pods go first into the slices that are written anyway.
			roomy[old.namespace] = slices.Insert(roomy[old.namespace], 0, &next)
			writes[&next] = true
		}
	}
	byName := func(a, b types.NamespacedName) int { return cmp.Compare(a.Name, b.Name) }
	for _, key := range slices.SortedFunc(maps.Keys(want.pods), byName) {
		open := slices.DeleteFunc(roomy[key.Namespace], func(s *slice) bool { return len(s.pods) >= v1alpha1.MaxSlicePods })
		for i := 0; len(open) == 0; i++ {
			if name := fmt.Sprintf("%s.%s.%d", cluster.Name, key.Namespace, i); !taken[name] {
				taken[name] = true
				open = []*slice{{name: name, cluster: cluster.Name, namespace: key.Namespace, owner: cluster.UID, labels: want.namespaces[key.Namespace]}}
			}
		}
		roomy[key.Namespace] = open
		open[0].pods = append(open[0].pods, member{key.Name, want.pods[key].entry})
		writes[open[0]] = true
	}
	return slices.Collect(maps.Keys(writes))
}

// emptied returns the writes that delete the slices which unwanted picks.
func emptied(have []*slice, unwanted func(*slice) bool) (writes []*slice) {
	for _, s := range have {
		if unwanted(s) {
			writes = append(writes, &slice{name: s.name, version: s.version})
		}
	}
	return writes
}
