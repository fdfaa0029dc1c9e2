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

// Census knows which namespaces have Pods with a label or a port name, so that a
// new word is not tried on the whole cluster. It counts by namespace because a
// list of the Pods themselves would take many times the memory.
type Census struct {
	seed maphash.Seed
	// homes goes by the hash of a trait, and is sorted by namespace. A collision
	// only adds namespaces to search.
	homes map[uint64][]home
}

// trait is a label, a label's key, or a port name.
type trait struct {
	key, value string
	anyValue   bool
	port       PortName
}

type home struct {
	namespace string
	pods      int
}

// NewCensus returns a census of no Pods.
func NewCensus() *Census { return &Census{seed: maphash.MakeSeed(), homes: map[uint64][]home{}} }

// Count takes +1 for a Pod that enters the model, and -1 for one that leaves it.
func (c *Census) Count(pod *policy.Pod, delta int) {
	namespace := pod.Name.Namespace()
	for key, value := range pod.Labels {
		c.count(trait{key: key, value: value}, namespace, delta)
		c.count(trait{key: key, anyValue: true}, namespace, delta)
	}
	for _, port := range pod.Ports {
		c.count(trait{port: PortName{port.Name, port.Protocol}}, namespace, delta)
	}
}

func (c *Census) count(t trait, namespace string, delta int) {
	hash := maphash.Comparable(c.seed, t)
	homes := c.homes[hash]
	i, found := slices.BinarySearchFunc(homes, namespace, func(h home, name string) int { return cmp.Compare(h.namespace, name) })
	switch {
	case !found:
		c.homes[hash] = slices.Insert(homes, i, home{namespace, delta})
	case homes[i].pods+delta > 0:
		homes[i].pods += delta
	case len(homes) > 1:
		c.homes[hash] = slices.Delete(homes, i, i+1)
	default:
		delete(c.homes, hash)
	}
}

func (c *Census) with(t trait) []home { return c.homes[maphash.Comparable(c.seed, t)] }

// searchFor yields every namespace in which a selector may match a Pod, some
// perhaps twice. It goes by the rarest label that the selector demands.
func (c *Census) searchFor(m *policy.Model, s *policy.PodSelector) iter.Seq[string] {
	if name := onlyNamespace(s); name != "" {
		return slices.Values([]string{name})
	}
	namespaces, fewest := maps.Keys(m.PodsIn), len(m.PodsIn)
	requirements, _ := s.Pods.Requirements()
	for _, r := range requirements {
		var homes []home
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals, selection.In:
			for _, value := range r.ValuesUnsorted() {
				homes = append(homes, c.with(trait{key: r.Key(), value: value})...)
			}
		case selection.Exists:
			homes = c.with(trait{key: r.Key(), anyValue: true})
		default:
			continue
		}
		if len(homes) < fewest {
			namespaces, fewest = namesOf(homes), len(homes)
		}
	}
	return namespaces
}

func namesOf(homes []home) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, h := range homes {
			if !yield(h.namespace) {
				return
			}
		}
	}
}
