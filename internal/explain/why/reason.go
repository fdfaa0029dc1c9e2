package why

import (
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Edit is a change to an object, and the bump that brought it.
type Edit struct {
	Epoch  *nodev1.Epoch
	Change *nodev1.Change
}

// Since returns the changes to the named objects after an epoch, oldest first.
// It reports false if there may be more: a node keeps only so many bumps, and so
// many changes of each.
func Since(epoch uint32, bumps []*nodev1.Epoch, objects []string) (edits []Edit, complete bool) {
	complete = len(bumps) > 0 && bumps[0].GetEpoch() <= epoch+1
	for _, bump := range bumps {
		if bump.GetEpoch() <= epoch {
			continue
		}
		// An agent that starts does not know what changed while it was away.
		complete = complete && bump.GetMoreChanges() == 0 && bump.GetCause() != nodev1.Cause_CAUSE_START
		for _, change := range bump.GetChanges() {
			if slices.Contains(objects, change.GetObject()) {
				edits = append(edits, Edit{bump, change})
			}
		}
	}
	return edits, complete
}

// Involved names the objects that bear on an event, as an epoch's changes do:
// those that decided it, its Pods and Externals, and whatever polices the hook's Pod in the model.
func Involved(m *policy.Model, e *nodev1.Event) []string {
	objects := strings.Split(e.GetPolicy(), ",")
	for _, name := range []string{e.GetSrcPod(), e.GetDstPod()} {
		objects = append(objects, policy.PodName(name).Ref().String())
	}
	for _, name := range []string{e.GetSrcName(), e.GetDstName()} {
		if ref, ok := policy.ExternalRef(name); ok {
			objects = append(objects, ref.String())
		}
	}
	if m == nil || m.Pods[flow.JudgedBy(e)] == nil {
		return objects
	}
	dir, _ := flow.Side(e)
	pod, q := m.Pods[flow.JudgedBy(e)], flow.Of(e).Query(dir)
	for _, layer := range m.IntendedLayers(pod, dir) {
		for _, owner := range layer.Owners {
			objects = append(objects, owner.String())
		}
	}
	if target, ok := m.Target(q); ok {
		objects = append(objects, target.Service.Ref().String())
		for ref, slice := range m.Slices {
			if slice.ServiceRef() == target.Service.Ref() {
				objects = append(objects, ref.String())
			}
		}
	}
	// Either may carry the audit label.
	objects = append(objects, policy.Ref{Kind: policy.KindNode, Name: pod.Node}.String(),
		policy.Ref{Kind: policy.KindNamespace, Name: pod.Name.Namespace()}.String())
	// Selectors read the labels of the peer's namespace.
	if peer, found := m.PeerAt(m.VpcOf(pod), q.Peer); found && peer.Remote == nil {
		objects = append(objects, policy.Ref{Kind: policy.KindNamespace, Name: peer.Namespace}.String())
	}
	for _, x := range m.ExternalsAt(q.Peer) {
		objects = append(objects, x.Ref().String())
	}
	if node := m.NodeAt(q.Peer); node != nil && len(m.ClusterPolicies) > 0 {
		objects = append(objects, node.Ref().String())
	}
	if subnet := m.SubnetOf(pod); subnet != nil {
		objects = append(objects, subnet.Ref().String())
	}
	if vpc := m.VpcOf(pod); vpc != nil {
		objects = append(objects, vpc.Ref().String())
	}
	return objects
}
