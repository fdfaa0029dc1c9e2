//go:build linux

package enforce

import (
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
)

// bump starts a new epoch if the round may have changed the verdict on an open
// flow. Otherwise the round's edits are forgotten.
func (s *round) bump() {
	s.check(s.cfg.Epochs.FollowMode())
	if s.mustBump {
		s.edits = s.relevantEdits()
		if err := s.cfg.Epochs.Bump(s.edits, !s.State().Synced); err != nil {
			s.check(err)
			return
		}
		s.version++
	}
	s.mustBump, s.edits = false, nil
}

// relevantEdits leaves out the edits that cannot have changed a verdict on this node.
func (s *round) relevantEdits() []epoch.Edit {
	inUse := map[policy.Ref]bool{}
	for _, state := range []*State{s.State(), s.next} {
		for layer := range state.Layers() {
			for _, ref := range layer.Owners {
				inUse[ref] = true
			}
		}
	}
	return slices.DeleteFunc(s.edits, func(edit epoch.Edit) bool {
		switch edit.Ref.Kind {
		case policy.KindNetworkACL, policy.KindNetworkPolicy:
			return !inUse[edit.Ref]
		case policy.KindSecurityGroup:
			// A group that comes or goes also changes the rules that refer to it.
			return !inUse[edit.Ref] && edit.Before != nil && edit.After != nil
		case policy.KindNode:
			return edit.Ref.Name != s.cfg.Node
		case policy.KindPod:
			return edit.Attached == "" && !s.podMatters(edit.Before) && !s.podMatters(edit.After)
		default:
			return false
		}
	})
}

// podMatters reports whether a version of a Pod is local, or a peer that a rule selects.
func (s *round) podMatters(object policy.Object) bool {
	pod, ok := object.(*policy.Pod)
	return ok && (pod.Node == s.cfg.Node || slices.ContainsFunc(pod.Addresses, func(a netip.Addr) bool { return s.reclassed[a] }))
}
