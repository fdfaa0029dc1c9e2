//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// messageSize is where a message of objects is cut.
const messageSize = 256 << 10

// ListObjects implements nodev1.NodeServer.
func (s *Server) ListObjects(req *nodev1.ListObjectsRequest, stream grpc.ServerStreamingServer[nodev1.ListObjectsResponse]) error {
	if err := s.ready(); err != nil {
		return err
	}
	var objects []policy.Object
	s.Enforcer.View(func(m *policy.Model) {
		if !req.GetOnlyPods() {
			objects = wire.Requested(m, req)
			return
		}
		for _, pod := range selectPods(m, &nodev1.ListPodsRequest{Names: req.GetPods()}) {
			objects = append(objects, pod)
		}
	})
	if req.GetUnaddressed() && len(req.GetPods())+len(req.GetNamespaces()) == 0 {
		objects = append(objects, s.Enforcer.Names().Departed()...)
	}

	reply, size := &nodev1.ListObjectsResponse{}, 0
	for _, object := range objects {
		if size > messageSize {
			if err := stream.Send(reply); err != nil {
				return err
			}
			reply, size = &nodev1.ListObjectsResponse{}, 0
		}
		message := wire.Encode(object)
		reply.Objects = append(reply.Objects, message)
		size += proto.Size(message)
	}
	return stream.Send(reply)
}

// ListRuleHits implements nodev1.NodeServer.
func (s *Server) ListRuleHits(context.Context, *nodev1.ListRuleHitsRequest) (*nodev1.ListRuleHitsResponse, error) {
	var reply nodev1.ListRuleHitsResponse
	seen := map[compile.SetID]bool{}
	for layer := range s.Enforcer.State().Layers() {
		for _, set := range layer.Sets {
			if seen[set.ID] {
				continue
			}
			seen[set.ID] = true
			for i, rule := range set.Rules {
				var value bpf.Rule
				err := s.Datapath.PolicyRuleMap.Lookup(bpf.RuleKey{Set: uint64(set.ID), Index: uint32(i)}, &value)
				if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
					return nil, fmt.Errorf("read policy_rule_map: %w", err)
				}
				if value.Hits > 0 {
					reply.Rules = append(reply.Rules, &nodev1.RuleHits{
						Object: set.Owners[i].String(), Egress: set.Dir == policy.Egress, Rule: uint32(rule.Number), Hits: value.Hits,
					})
				}
			}
		}
	}
	return &reply, nil
}
