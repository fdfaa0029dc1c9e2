//go:build linux

package enforce

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// bind decides which link is whose, and compiles each Pod's layers.
func (s *round) bind(links []veth.Link) {
	s.compiler.NextRound()
	local := indexByID(s.local)
	bound := map[policy.PodName]bool{}
	for _, link := range links {
		ep := &Endpoint{Name: link.Pod, Link: link, Pod: s.owner(link, local)}
		switch {
		case ep.Pod != nil && s.fits(ep.Pod, link):
			ep.Name = ep.Pod.Name
			bound[ep.Name] = true
			ep.Translates = s.overlayOf(ep) != nil && s.model.Translates(ep.Pod)
			ep.tenantAudit = s.model.TenantAudit(ep.Pod) != nil
			for _, dir := range policy.Directions() {
				layers := s.model.Layers(ep.Pod, dir)
				s.reportLeftOut(ep, dir, layers)
				ep.Stances[dir] = s.compiler.Stance(s.model, ep.Pod, dir, layers)
				ep.Audits[dir] = s.compiler.Stance(s.model, ep.Pod, dir, s.model.IntendedLayers(ep.Pod, dir)).Beyond(ep.Stances[dir])
			}
		case ep.Pod != nil:
			bound[ep.Pod.Name] = true
			ep.close("the Pod's Vpc or address has changed since it started: recreate it")
		case link.Pod != "":
			ep.close("this node does not know the Pod")
		case s.endpoints.entries[uint32(link.Index)].Endpoint != 0:
			// A Pod deleted by force runs on until the kubelet stops it.
			ep.Name = policy.NewPodName("veth", link.Name)
			ep.close("its Pod has been deleted")
		default:
			s.check(link.Err)
			continue
		}
		if link.Err != nil {
			s.warn(ep.Name.Ref(), "%v: its policy stays in force", link.Err)
		}
		s.noteBypass(ep)
		if s.cfg.Datapath.Observes() && ep.Pod != nil && s.model.VpcOf(ep.Pod) != nil && !s.isChained(ep.Pod) {
			s.fail(ep.Name.Ref(), errors.New("is in an overlay Vpc, which a node that only observes does not forward"))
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

// noteBypass stops dropping for a chained Pod that receives packets past its hooks.
// Conntrack misses the flows that they open, so the Pod's replies would be dropped.
// An overlay Pod's flows come through the hooks whatever else reaches it.
func (s *round) noteBypass(ep *Endpoint) {
	chained := ep.Pod != nil && s.isChained(ep.Pod)
	if old := s.endpoints.entries[uint32(ep.Link.Index)]; chained && ep.Link.Err != nil && old.Bypassed != 0 {
		// A bypass never ends, and only the far end's counters show it.
		ep.Link.Bypass = veth.BypassOf(ep.Link.Name)
	}
	if ep.Link.Bypass == "" {
		return
	}
	ep.Bypassed = chained
	s.fail(ep.Name.Ref(), fmt.Errorf("not enforced: %s, where pod_ingress cannot see them", ep.Link.Bypass))
}

// close has an endpoint deny everything, and belong to no Pod.
func (ep *Endpoint) close(why string) {
	closed := compile.Closed(policy.LayerACL, []policy.Ref{ep.Name.Ref()}, why)
	stance := compile.Stance{Layers: []*compile.Layer{closed}, PolicedBy: closed}
	ep.Pod, ep.Stances = nil, [2]compile.Stance{stance, stance}
}

// fits reports whether a Pod is still what juneau-cni set its link up as. One
// without a Vpc fits, since its layers deny and say why.
func (s *round) fits(pod *policy.Pod, link veth.Link) bool {
	vpc := s.model.VpcOf(pod)
	return link.Sandbox.PodID == 0 || vpc == nil || link.Sandbox.Vpc == vpc.ID && slices.Contains(pod.Addresses, link.Sandbox.Address)
}

// podsByID holds Pods by their pod_id, which several may share.
type podsByID map[uint32][]*policy.Pod

func indexByID(pods map[policy.PodName]*policy.Pod) podsByID {
	index := make(podsByID, len(pods))
	for _, pod := range pods {
		id := compile.PodID(pod)
		index[id] = append(index[id], pod)
	}
	return index
}

// find returns the Pod that has the id and passes the test, or nil.
func (index podsByID) find(id uint32, test func(*policy.Pod) bool) *policy.Pod {
	if i := slices.IndexFunc(index[id], test); i >= 0 {
		return index[id][i]
	}
	return nil
}

// owner returns the Pod that a link belongs to, or nil. The addresses inside a
// Pod are the Pod's to change, so they only ever make the first match.
func (s *round) owner(link veth.Link, local podsByID) *policy.Pod {
	if link.Sandbox.PodID != 0 {
		return local.find(link.Sandbox.PodID, link.Names)
	}
	if link.Pod != "" {
		return s.local[link.Pod]
	}
	old := s.endpoints.entries[uint32(link.Index)]
	if pod := local.find(old.PodId, func(pod *policy.Pod) bool {
		if name := s.cfg.Names.PodOf(old.Endpoint); name != "" {
			return name == string(pod.Name)
		}
		// After a restart only the map tells whose the link was.
		return sameAddress(old, addressed(pod))
	}); pod != nil {
		return pod
	}
	for _, addr := range link.PeerAddrs {
		if pod := s.model.PodAt(s.model.Vpcs[policy.DefaultVpc], addr); pod != nil && pod.Node == s.cfg.Node && s.isChained(pod) {
			return pod
		}
	}
	return nil
}
