package policy

import (
	"cmp"
	"maps"
	"slices"
)

// SortedPods returns the Pods by name.
func (m *Model) SortedPods() []*Pod {
	return slices.SortedFunc(maps.Values(m.Pods), func(a, b *Pod) int { return cmp.Compare(a.Name, b.Name) })
}

// The model's indexes keep no empty entry, so that churn does not grow them.

func unlist[K, V comparable](index map[K][]V, key K, item V) {
	index[key] = slices.DeleteFunc(index[key], func(v V) bool { return v == item })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

func putIn[K comparable, V Object](index map[string]map[K]V, namespace string, key K, item V) {
	if index[namespace] == nil {
		index[namespace] = map[K]V{}
	}
	index[namespace][key] = item
}

func deleteIn[K comparable, V Object](index map[string]map[K]V, namespace string, key K) {
	delete(index[namespace], key)
	if len(index[namespace]) == 0 {
		delete(index, namespace)
	}
}
