package controller

import (
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// view is the records that matter, at one moment.
type view struct {
	byRef map[policy.Ref]*record
	// byKind lists the oldest first.
	byKind map[policy.Kind][]*record
}

func newView(records []*record) *view {
	v := &view{byRef: make(map[policy.Ref]*record, len(records)), byKind: map[policy.Kind][]*record{}}
	for _, r := range slices.SortedFunc(slices.Values(records), olderFirst) {
		v.byRef[r.ref()] = r
		v.byKind[r.kind] = append(v.byKind[r.kind], r)
	}
	return v
}

// find returns an object that has no namespace, or nil.
func (v *view) find(kind policy.Kind, name string) *record {
	return v.byRef[policy.Ref{Kind: kind, Name: name}]
}

func (v *view) names(kind policy.Kind) []string {
	var names []string
	for _, r := range v.byKind[kind] {
		names = append(names, r.Name)
	}
	return names
}
