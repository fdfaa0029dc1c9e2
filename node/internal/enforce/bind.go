//go:build linux

package enforce

import (
	"cmp"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// bind decides which link is whose, and compiles each Pod's layers.
func (s *round) bind(links []veth.Link) {
	s.compiler.NextRound()
	byID := make(map[uint32]*policy.Pod, len(s.local))
	for _, pod := range s.local {
		byID[compile.PodID(pod)] = pod
	}

	bound := map[policy.PodName]bool{}
	for _, link := range links {
		ep := &Endpoint{Name: link.Pod, Link: link, Pod: s.owner(link, byID)}
		switch {
		case ep.Pod != nil:
			ep.Name = ep.Pod.Name
			bound[ep.Name] = true
			for _, dir := range policy.Directions() {
				ep.Stances[dir] = s.compiler.Stance(ep.Pod, dir, s.model.Layers(ep.Pod, dir))
			}
		case link.Pod != "":
			closed := compile.Closed(policy.LayerACL, []policy.Ref{link.Pod.Ref()}, "this node does not know the Pod")
			stance := compile.Stance{Layers: []*compile.Layer{closed}, PolicedBy: closed}
			ep.Stances = [2]compile.Stance{stance, stance}
		default:
			continue
		}
		s.next.Endpoints = append(s.next.Endpoints, ep)
	}
	for name, pod := range s.local {
		if !bound[name] {
			s.next.Waiting = append(s.next.Waiting, pod)
		}
	}
	slices.SortFunc(s.next.Endpoints, func(a, b *Endpoint) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Link.Index, a.Link.Index))
	})
}

// owner returns the Pod that a link belongs to, or nil. The addresses inside a
// Pod are the Pod's to change, so they only ever make the first match.
func (s *round) owner(link veth.Link, byID map[uint32]*policy.Pod) *policy.Pod {
	if link.Pod != "" {
		return s.local[link.Pod]
	}
	if pod := byID[s.endpoints.entries[uint32(link.Index)].PodId]; pod != nil {
		return pod
	}
	for _, addr := range link.PeerAddrs {
		if pod := s.model.PodAt(s.model.Vpcs[policy.DefaultVpc], addr); pod != nil && pod.Node == s.cfg.Node {
			return pod
		}
	}
	return nil
}
