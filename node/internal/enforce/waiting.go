//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// maxNamed bounds the objects that the problems name for one lack of room.
const maxNamed = 20

// writeWaiting gives freed room to the addresses that wait for it, and names the
// objects of those that still do.
func (s *round) writeWaiting() {
	s.check(errors.Join(s.members.fill(), s.routes.fill(), s.subnets.fill(), s.nodeAddrs.fill()))
	s.failAll(s.podsAt(maps.Keys(s.members.waiting)), s.cfg.noRoom(s.members.name, "the address, so no selector or group matches it there"))
	s.failAll(s.podsAt(maps.Keys(s.routes.waiting)), s.cfg.noRoom(s.routes.name, "the address, so it has no route to it"))

	var subnets, nodes []policy.Ref
	if len(s.subnets.waiting) > 0 {
		for _, subnet := range s.model.Subnets {
			if vpc := s.model.Vpcs[subnet.Vpc]; vpc != nil && s.subnets.waits(vpcAddr(vpc, subnet.Gateway())) {
				subnets = append(subnets, subnet.Ref())
			}
		}
	}
	if len(s.nodeAddrs.waiting) > 0 {
		for _, node := range s.model.Nodes {
			if slices.ContainsFunc(node.Addresses, func(a netip.Addr) bool { return s.nodeAddrs.waits(bpf.FromAddr(a)) }) {
				nodes = append(nodes, node.Ref())
			}
		}
	}
	s.failAll(subnets, s.cfg.noRoom(s.subnets.name, "the gateway, so it does not answer there"))
	s.failAll(nodes, s.cfg.noRoom(s.nodeAddrs.name, "the address, so it does not know that as a node's"))
}

func (s *round) podsAt(keys iter.Seq[bpf.VpcAddr]) (pods []policy.Ref) {
	for key := range keys {
		if pod := s.model.PodAt(s.model.Vpcs[s.cfg.Names.Vpc(key.VpcId)], bpf.ToAddr(key.Addr)); pod != nil {
			pods = append(pods, pod.Ref())
		}
	}
	return pods
}

// failAll records one lack of room for the first few objects, and counts the others.
func (s *round) failAll(objects []policy.Ref, message string) {
	slices.SortFunc(objects, policy.Ref.Compare)
	objects = slices.Compact(objects)
	for _, object := range objects[:min(len(objects), maxNamed)] {
		s.next.Problems = append(s.next.Problems, Problem{Object: object, Message: message, NoRoom: true})
	}
	if more := len(objects) - maxNamed; more > 0 {
		s.next.Problems = append(s.next.Problems, Problem{
			Object: policy.Ref{Kind: policy.KindNode, Name: s.cfg.Node}, NoRoom: true,
			Message: fmt.Sprintf("and for %d more of kind %s: %s", more, objects[0].Kind, message),
		})
	}
}
