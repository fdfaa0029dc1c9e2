//go:build linux

package enforce

import (
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// nodeIndex finds what depends on one Node, so that a Node that joins or leaves
// costs the same in a cluster of any size.
type nodeIndex struct {
	// claims counts the Nodes that have each address.
	claims map[netip.Addr]int
	// stale holds the addresses for the next Sync to write.
	stale map[netip.Addr]bool
	// routed holds, by node, the Pods that name a Subnet, as all overlay Pods do.
	routed map[string][]*policy.Pod
}

func newNodeIndex() nodeIndex {
	return nodeIndex{claims: map[netip.Addr]int{}, stale: map[netip.Addr]bool{}, routed: map[string][]*policy.Pod{}}
}

func (x *nodeIndex) countNode(node *policy.Node, delta int) {
	for _, addr := range node.Addresses {
		x.stale[addr] = true
		if x.claims[addr] += delta; x.claims[addr] == 0 {
			delete(x.claims, addr)
		}
	}
}

func (x *nodeIndex) countPod(pod *policy.Pod, delta int) {
	if pod.Subnet == "" {
		return
	}
	pods := slices.DeleteFunc(x.routed[pod.Node], func(p *policy.Pod) bool { return p.Name == pod.Name })
	if delta > 0 {
		pods = append(pods, pod)
	}
	if x.routed[pod.Node] = pods; len(pods) == 0 {
		delete(x.routed, pod.Node)
	}
}

func (s *round) writeNodeAddrs() {
	stale := s.nodes.stale
	s.nodes.stale = map[netip.Addr]bool{}
	if s.allStale {
		for addr := range s.nodes.claims {
			stale[addr] = true
		}
		for key := range s.nodeAddrs.keys() {
			stale[key.Addr()] = true
		}
	}
	for addr := range stale {
		key, own := bpf.AddressOf(addr), flag(slices.Contains(s.model.Nodes[s.cfg.Node].Addresses, addr))
		if old, _ := s.nodeAddrs.get(key); own != old && s.next.isolates(policy.Ingress) {
			s.mustBump = true
		}
		var err error
		if s.nodes.claims[addr] > 0 {
			err = s.nodeAddrs.offer(key, own)
		} else {
			// In a Pod range, the address is now that of an awaited Pod.
			_, was := s.nodeAddrs.get(key)
			s.mustBump = s.mustBump || was && s.ranges.covers(addr)
			err = s.nodeAddrs.remove(key)
		}
		s.retryOn(err)
	}
	// All of the node's Pods depend on its own addresses, so another node's has to wait.
	_, err := s.nodeAddrs.promote(func(own uint8) bool { return own == 0 })
	s.retryOn(err)
}
