package compile

import (
	"cmp"
	"hash/maphash"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/selection"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// LabelIndex knows which namespaces have peers with a label or a port name, so that a
// new selector is not tried on the whole cluster. It counts by namespace because a
// list of the peers themselves would take many times the memory.
type LabelIndex struct {
	seed maphash.Seed
	// counts goes by the hash of a trait, and is sorted by namespace. A collision
	// only adds namespaces to search.
	counts map[uint64][]namespaceCount
}

// trait is a label, a label's key, or a port name.
type trait struct {
	key, value string
	anyValue   bool
	port       string
}

type namespaceCount struct {
	namespace string
	peers     int
}

// NewLabelIndex returns an empty index.
func NewLabelIndex() *LabelIndex {
	return &LabelIndex{seed: maphash.MakeSeed(), counts: map[uint64][]namespaceCount{}}
}

// Count adds a peer to the index with +1, and removes it with -1.
func (x *LabelIndex) Count(peer policy.Identity, delta int) {
	for key, value := range peer.Labels {
		x.count(trait{key: key, value: value}, peer.Namespace, delta)
		x.count(trait{key: key, anyValue: true}, peer.Namespace, delta)
	}
	for _, port := range peer.Ports {
		x.count(trait{port: port.Name}, peer.Namespace, delta)
	}
}

// CountExternal is Count for an External, which it files under the namespace of its Ref.
func (x *LabelIndex) CountExternal(external *policy.External, delta int) {
	peer := external.Identity()
	peer.Namespace = external.Ref().Namespace
	x.Count(peer, delta)
}

func (x *LabelIndex) count(t trait, namespace string, delta int) {
	hash := maphash.Comparable(x.seed, t)
	counts := x.counts[hash]
	i, found := slices.BinarySearchFunc(counts, namespace, func(h namespaceCount, name string) int { return cmp.Compare(h.namespace, name) })
	switch {
	case !found:
		x.counts[hash] = slices.Insert(counts, i, namespaceCount{namespace, delta})
	case counts[i].peers+delta > 0:
		counts[i].peers += delta
	case len(counts) > 1:
		x.counts[hash] = slices.Delete(counts, i, i+1)
	default:
		delete(x.counts, hash)
	}
}

func (x *LabelIndex) with(t trait) []namespaceCount { return x.counts[maphash.Comparable(x.seed, t)] }

// searchFor yields every namespace in which a selector may match a Pod or an External, some perhaps twice.
func (x *LabelIndex) searchFor(m *policy.Model, s *policy.PodSelector) iter.Seq[string] {
	remote := s.NamesCluster()
	if name := onlyNamespace(s); name != "" && !remote {
		return slices.Values([]string{name})
	}
	return func(yield func(string) bool) {
		for _, name := range x.withRarest(m, s) {
			// A remote Pod's namespace has labels that the model's Namespaces do not tell.
			if (remote && m.Externals[name] != nil || !remote && m.SelectsNamespace(s, name)) && !yield(name) {
				return
			}
		}
	}
}

// withRarest returns the namespaces that have the rarest label which a selector demands, or else all.
func (x *LabelIndex) withRarest(m *policy.Model, s *policy.PodSelector) (namespaces []string) {
	var rarest []namespaceCount
	demands := false
	requirements, _ := s.Pods.Requirements()
	for _, r := range requirements {
		var counts []namespaceCount
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals, selection.In:
			for _, value := range r.ValuesUnsorted() {
				counts = append(counts, x.with(trait{key: r.Key(), value: value})...)
			}
		case selection.Exists:
			counts = x.with(trait{key: r.Key(), anyValue: true})
		default:
			continue
		}
		if !demands || len(counts) < len(rarest) {
			rarest, demands = counts, true
		}
	}
	if !demands {
		return slices.AppendSeq(slices.Collect(maps.Keys(m.PodsIn)), maps.Keys(m.Externals))
	}
	for _, count := range rarest {
		namespaces = append(namespaces, count.namespace)
	}
	return namespaces
}
