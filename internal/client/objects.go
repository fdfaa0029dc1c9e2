package client

import (
	"context"
	"path"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// Model returns the objects in force; given names, with only those Pods. Every
// node knows them all, so one node is asked.
func (c *Cluster) Model(ctx context.Context, pods ...string) (*policy.Model, error) {
	return askAny(ctx, c.candidates(), listTimeout, func(ctx context.Context, s session) (*policy.Model, error) {
		stream, err := s.ListObjects(ctx, &nodev1.ListObjectsRequest{Pods: pods})
		if err != nil {
			return nil, err
		}
		model := policy.NewModel()
		return model, drain(stream, func(part *nodev1.ListObjectsResponse) error {
			for _, message := range part.GetObjects() {
				if object := wire.Decode(message); object != nil {
					model.Put(object)
				} else {
					model.Unread = append(model.Unread, path.Join(message.GetNamespace(), message.GetName()))
				}
			}
			return nil
		})
	})
}

// RuleHits asks every node how often its rules have decided.
func (c *Cluster) RuleHits(ctx context.Context) Results[[]*nodev1.RuleHits] {
	return askAll(ctx, c.nodes, callTimeout, func(ctx context.Context, s session) ([]*nodev1.RuleHits, error) {
		reply, err := s.ListRuleHits(ctx, &nodev1.ListRuleHitsRequest{})
		return reply.GetRules(), err
	})
}
