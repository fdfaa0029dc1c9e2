package reach

import (
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// warnOfFullMaps adds a step for each object of the flow that a node on its way has no
// room for. The other steps take every entry as written, so that node may drop what they allow.
func (e *Explanation) warnOfFullMaps(m *policy.Model) {
	nodes, objects := e.involved(m)
	var steps []Step
	for _, node := range nodes {
		for _, object := range objects {
			for _, message := range node.NoRoom[object.String()] {
				reason := fmt.Sprintf("a full map may change the verdict: %s: %s", object, message)
				steps = append(steps, Step{Kind: policy.KindNode, Verdict: Warn, Port: e.Port, Reason: reason})
			}
		}
	}
	// The verdict quotes the first warning, so these lead the steps between the ends.
	e.Steps = slices.Insert(e.Steps, slices.IndexFunc(e.Steps, func(s Step) bool { return s.Pod == nil }), steps...)
}

// involved returns the nodes whose hooks the flow can cross, and the objects that they may look up for it.
func (e *Explanation) involved(m *policy.Model) (nodes []*policy.Node, objects []policy.Ref) {
	ends := []End{e.From, e.To}
	for _, b := range e.Backends {
		ends = append(ends, b.End)
	}
	for _, end := range ends {
		if end.Service != nil {
			objects = append(objects, end.Service.Ref())
		}
		if end.Node != nil {
			objects = append(objects, end.Node.Ref())
		}
		if end.External != nil {
			objects = append(objects, end.External.Ref())
		}
		if end.Pod == nil {
			continue
		}
		objects = append(objects, end.Pod.Ref())
		if node := m.Nodes[end.Pod.Node]; node != nil && len(node.NoRoom) > 0 && !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
		objects = append(objects, policy.Ref{Kind: policy.KindNode, Name: end.Pod.Node})
	}
	slices.SortFunc(objects, policy.Ref.Compare)
	return nodes, slices.Compact(objects)
}
