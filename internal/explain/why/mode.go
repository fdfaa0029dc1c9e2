package why

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// WithModes returns a model that knows which nodes are in audit mode. The objects
// show only a Node's label, not `juneau-node mode` or an agent's flag. It leaves m as it is.
func WithModes(m *policy.Model, statuses []*nodev1.StatusResponse) *policy.Model {
	var audited []policy.Object
	for _, status := range statuses {
		node := policy.Node{Name: status.GetNode()}
		if known := m.Nodes[node.Name]; known != nil {
			node = *known
		}
		if status.GetMode() == nodev1.Mode_MODE_AUDIT && !node.Audit {
			node.Audit = true
			audited = append(audited, &node)
		}
	}
	if len(audited) == 0 {
		return m
	}
	with := policy.NewModel(m.Objects()...)
	for _, node := range audited {
		with.Put(node)
	}
	return with
}
