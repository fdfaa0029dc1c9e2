package why

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// withUnfit returns a model whose Pods know the layers that their nodes have no room
// for. Only a Pod's own node can tell. It leaves m as it is.
func withUnfit(m *policy.Model, statuses []*nodev1.StatusResponse) *policy.Model {
	with := m
	for _, status := range statuses {
		for _, ep := range status.GetEndpoints() {
			known := m.Pods[policy.PodName(ep.GetPod())]
			if known == nil || len(ep.GetUnfit())+len(ep.GetLightened()) == 0 {
				continue
			}
			pod := *known
			pod.Unfit = append(unfitLayers(ep.GetLightened(), true), unfitLayers(ep.GetUnfit(), false)...)
			if with == m {
				with = policy.NewModel(m.Objects()...)
				with.Unread = m.Unread
			}
			with.Put(&pod)
		}
	}
	return with
}

func unfitLayers(layers []*nodev1.UnfitLayer, lightened bool) (unfit []policy.Unfit) {
	for _, layer := range layers {
		dir := policy.Ingress
		if layer.GetEgress() {
			dir = policy.Egress
		}
		for kind := range policy.LayerCount {
			if kind.String() == layer.GetKind() {
				unfit = append(unfit, policy.Unfit{Direction: dir, Layer: kind, Fault: layer.GetFault(), Lightened: lightened})
			}
		}
	}
	return unfit
}

// noRoom returns a status's problems as policy.Node.NoRoom holds them.
func noRoom(status *nodev1.StatusResponse) map[string][]string {
	byObject := map[string][]string{}
	for _, p := range status.GetProblems() {
		if p.GetNoRoom() {
			byObject[p.GetObject()] = append(byObject[p.GetObject()], p.GetMessage())
		}
	}
	return byObject
}
