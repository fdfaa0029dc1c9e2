package policy

import (
	"maps"
	"slices"
)

// Clone returns a model of the same objects, which may change without m.
func (m *Model) Clone() *Model {
	c := NewModel(m.PolicyObjects()...)
	c.AuditPodLabels, c.Unread = m.AuditPodLabels, m.Unread
	// These are copied with their indexes, which keep the order in which addresses were claimed.
	c.Pods, c.PodsIn, c.byAddress = maps.Clone(m.Pods), cloneEach(m.PodsIn, maps.Clone), cloneEach(m.byAddress, slices.Clone)
	c.Services, c.servicesAt = maps.Clone(m.Services), cloneEach(m.servicesAt, slices.Clone)
	c.Slices, c.slicesOf = maps.Clone(m.Slices), cloneEach(m.slicesOf, slices.Clone)
	c.Externals, c.externalsAt = cloneEach(m.Externals, maps.Clone), cloneEach(m.externalsAt, slices.Clone)
	c.HostPods, c.Departed = maps.Clone(m.HostPods), maps.Clone(m.Departed)
	return c
}

func cloneEach[K comparable, V any](index map[K]V, clone func(V) V) map[K]V {
	cloned := make(map[K]V, len(index))
	for key, value := range index {
		cloned[key] = clone(value)
	}
	return cloned
}
