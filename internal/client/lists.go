package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// listTimeout allows for the Pods of a large cluster.
const listTimeout = 30 * time.Second

// Pods lists the Pods by name, hostNetwork ones too. Every node knows them all,
// so one node is asked.
func (c *Cluster) Pods(ctx context.Context) ([]*nodev1.Pod, error) {
	return c.listPods(ctx, &nodev1.ListPodsRequest{HostNetwork: true})
}

// Pod finds NAMESPACE/NAME. A bare NAME is in the namespace "default". The error
// for an unknown Pod lists the near matches.
func (c *Cluster) Pod(ctx context.Context, name string) (*nodev1.Pod, error) {
	full := qualified(name)
	c.Approach(ctx, full)
	pods, err := c.listPods(ctx, &nodev1.ListPodsRequest{Names: []string{full}})
	if err != nil {
		return nil, err
	}
	if len(pods) > 0 {
		return pods[0], nil
	}
	if pods, err = c.Pods(ctx); err != nil {
		return nil, err
	}
	return nil, nearest.Unknown("Pod", name, text.Names(pods, (*nodev1.Pod).GetName))
}

// qualified puts a bare name into the namespace "default".
func qualified(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return "default/" + name
}

func (c *Cluster) listPods(ctx context.Context, request *nodev1.ListPodsRequest) ([]*nodev1.Pod, error) {
	return askAny(ctx, c.candidates(), listTimeout, func(ctx context.Context, s session) ([]*nodev1.Pod, error) {
		stream, err := s.ListPods(ctx, request)
		if err != nil {
			return nil, err
		}
		var pods []*nodev1.Pod
		err = drain(stream, func(part *nodev1.ListPodsResponse) error {
			pods = append(pods, part.GetPods()...)
			return nil
		})
		slices.SortFunc(pods, func(a, b *nodev1.Pod) int { return cmp.Compare(a.GetName(), b.GetName()) })
		return pods, err
	})
}

type receiver[T any] interface{ Recv() (T, error) }

// drain hands each message to use, until the stream ends or either fails.
func drain[T any](stream receiver[T], use func(T) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(message)
		}
		if err != nil {
			return err
		}
	}
}

// Model returns the objects in force; given names, with only those Pods. Every
// node knows them all, so one node is asked.
func (c *Cluster) Model(ctx context.Context, pods ...string) (*policy.Model, error) {
	return c.objectsIn(ctx, nil, pods...)
}

// objectsIn is Model for looking up names in some namespaces: it has their Pods and Services, and no
// rules. For nil it has everything, as it does from an older agent.
func (c *Cluster) objectsIn(ctx context.Context, namespaces []string, pods ...string) (*policy.Model, error) {
	// During an upgrade, only the newer agents know the cluster policies.
	nodes := first(c.candidates(), func(n *node) bool { return n.enforcesTiers.Load() })
	return askAny(ctx, nodes, listTimeout, func(ctx context.Context, s session) (*policy.Model, error) {
		return s.model(ctx, &nodev1.ListObjectsRequest{Pods: pods, Unaddressed: true, Namespaces: namespaces})
	})
}

func (s session) model(ctx context.Context, request *nodev1.ListObjectsRequest) (*policy.Model, error) {
	stream, err := s.ListObjects(ctx, request)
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
}

// RuleHits asks every node how often its rules have decided.
func (c *Cluster) RuleHits(ctx context.Context) Results[[]*nodev1.RuleHits] {
	return askAll(ctx, c.nodes, callTimeout, func(ctx context.Context, s session) ([]*nodev1.RuleHits, error) {
		reply, err := s.ListRuleHits(ctx, &nodev1.ListRuleHitsRequest{})
		return reply.GetRules(), err
	})
}

// Maps asks every node for its maps.
func (c *Cluster) Maps(ctx context.Context) Results[[]*nodev1.Map] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) ([]*nodev1.Map, error) {
		list, err := s.ListMaps(ctx, &nodev1.ListMapsRequest{})
		return list.GetMaps(), err
	})
}

// Dump asks every node for the rows of a map. The limit holds for each node.
func (c *Cluster) Dump(ctx context.Context, request *nodev1.DumpMapRequest) Results[*maptable.Table] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) (*maptable.Table, error) {
		if c.scope != nil {
			return s.scopedDump(ctx, c.scope, request)
		}
		return s.dump(ctx, request)
	})
}

func (s session) dump(ctx context.Context, request *nodev1.DumpMapRequest) (*maptable.Table, error) {
	stream, err := s.DumpMap(ctx, request)
	if err != nil {
		return nil, err
	}
	table, err := maptable.Read(s.node, stream)
	if err != nil {
		return nil, err
	}
	// What a filter means depends on the columns, which come only with the rows.
	if !s.extendedFilters {
		if f, err := filter.Parse(table.Columns, request.GetFilters()...); err != nil {
			return nil, &callError{code: codes.InvalidArgument, cause: err}
		} else if f.Extended() {
			return nil, errOldFilters
		}
	}
	table.Time = table.Time.Add(-s.offset)
	return table, nil
}
