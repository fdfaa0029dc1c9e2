//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// maxNamed bounds the objects that the problems name for one lack of room, for conflicts, or as left out of a layer.
const maxNamed = 20

// writeWaiting gives freed room to the addresses that wait for it, and names the
// objects of those that still do.
func (s *round) writeWaiting() {
	s.check(errors.Join(s.members.fill(), s.routes.fill(), s.subnets.fill(), s.nodeAddrs.fill()))
	pods, nodes := lacking{}, lacking{}
	for key, member := range s.members.waiting() {
		if !isExternal(member) {
			pods.add(s.members.nameOf(key), s.podAt(key)...)
		}
	}
	if unknown := maps.Collect(s.nodeAddrs.waiting()); len(unknown) > 0 {
		for _, node := range s.model.Nodes {
			for _, addr := range node.Addresses {
				if _, waits := unknown[bpf.AddressOf(addr)]; waits {
					nodes.add(s.nodeAddrs.nameOf(bpf.AddressOf(addr)), node.Ref())
				}
			}
		}
	}
	routes, subnets := lacking{}, lacking{}
	for key := range s.routes.waiting {
		routes.add(s.routes.name, s.podAt(widenVpcAddr(key))...)
	}
	if len(s.subnets.waiting) > 0 {
		for _, subnet := range s.model.Subnets {
			if vpc := s.model.Vpcs[subnet.Vpc]; vpc != nil && s.subnets.waits(vpcAddr(vpc, subnet.Gateway())) {
				subnets.add(s.subnets.name, subnet.Ref())
			}
		}
	}
	s.failLacking(pods, "the address, so no selector or group matches it there")
	s.reportWaitingExternals()
	s.failLacking(nodes, "the address, so it does not know that as a node's")
	s.failLacking(routes, "the address, so it has no route to it")
	s.failLacking(subnets, "the gateway, so it does not answer there")
}

// podAt returns the Pod that has an address, if one has.
func (s *round) podAt(key bpf.VpcAddress) []policy.Ref {
	if pod := s.model.PodAt(s.model.Vpcs[s.cfg.Names.Vpc(key.VpcId)], key.Addr.Addr()); pod != nil {
		return []policy.Ref{pod.Ref()}
	}
	return nil
}

// lacking holds the objects that have no room, by the name of the map.
type lacking map[string][]policy.Ref

func (l lacking) add(name string, objects ...policy.Ref) { l[name] = append(l[name], objects...) }

// failLacking records that each map has no room for what its objects need.
func (s *round) failLacking(l lacking, what string) {
	for name, objects := range l {
		s.failAll(objects, s.cfg.noRoom(name, what))
	}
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
