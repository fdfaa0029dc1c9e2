package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Scope returns what the cluster is narrowed to, or nil.
func (c *Cluster) Scope() *Scope { return c.scope }

// Scoped narrows the cluster's events and dumps to a scope, or with nil widens them again.
// Models, Pods and statuses stay whole, since a verdict depends on what lies outside the scope.
func (c *Cluster) Scoped(ctx context.Context, scope *Scope) (*Cluster, error) {
	scoped := *c
	scoped.scope = scope
	if scope.Selector() == "" {
		return &scoped, nil
	}
	pods, err := askAny(ctx, c.candidates(), listTimeout, func(ctx context.Context, s session) ([]*policy.Pod, error) { return s.labelledPods(ctx) })
	if err != nil {
		return nil, err
	}
	scope.record(nil, pods)
	return &scoped, nil
}

// Hosts returns the nodes that run the scope's Pods, those with the most first.
func (c *Cluster) Hosts(ctx context.Context) ([]string, error) {
	pods, err := askAny(ctx, c.candidates(), listTimeout, func(ctx context.Context, s session) ([]*policy.Pod, error) { return s.labelledPods(ctx) })
	count := map[string]int{}
	for _, pod := range pods {
		if c.scope.Selects(pod) {
			count[pod.Node]++
		}
	}
	return slices.SortedFunc(maps.Keys(count), func(a, b string) int { return cmp.Or(count[b]-count[a], cmp.Compare(a, b)) }), err
}

// labelledPods asks for the named Pods with their labels, or with no name for all.
func (s session) labelledPods(ctx context.Context, names ...string) ([]*policy.Pod, error) {
	model, err := s.model(ctx, &nodev1.ListObjectsRequest{Pods: names, OnlyPods: true})
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(model.Pods)), nil
}

// meet has the scope look up the Pods that a node has just named, so that one which
// has started a moment ago is in the scope from its first event.
func (s session) meet(ctx context.Context, scope *Scope, pods []string) error {
	if pods = scope.unchecked(pods); len(pods) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	found, err := s.labelledPods(ctx, pods...)
	if err == nil {
		scope.record(pods, found)
	}
	return err
}

// errOldFilters refuses a filter that the agent would misread.
var errOldFilters = &callError{code: codes.Unimplemented, cause: errors.New(
	"the agent predates and, or, not, parentheses and comma lists in filters: upgrade it, or write terms side by side and lists as port=80|443")}

// scopedEvents leaves out the events that are not in a scope. A node filters by namespace, but not by label.
type scopedEvents struct {
	receiver[*nodev1.EventBatch]
	scope *Scope
	meet  func(pods []string) error
}

func (r scopedEvents) Recv() (*nodev1.EventBatch, error) {
	batch, err := r.receiver.Recv()
	if err != nil {
		return nil, err
	}
	if err := r.meet(podsOf(batch.GetEvents(), nil)); err != nil {
		return nil, err
	}
	batch.Events = slices.DeleteFunc(batch.Events, func(e *nodev1.Event) bool { return !r.scope.HasFlow(flow.OfPacket(e)) })
	return batch, nil
}

// PodColumns returns the positions of the columns that name Pods. A scope does not narrow a map without any.
func PodColumns(table *maptable.Table) (columns []int) {
	for i, column := range table.Columns {
		if column.Kind == filter.Pod {
			columns = append(columns, i)
		}
	}
	return columns
}

// scopedDump is dump for the rows of a scope.
func (s session) scopedDump(ctx context.Context, scope *Scope, request *nodev1.DumpMapRequest) (*maptable.Table, error) {
	term, exact := scope.term()
	narrow := proto.CloneOf(request)
	narrow.Filters = append(narrow.Filters, term)
	if !exact {
		narrow.Limit = 0
	}
	table, err := s.dump(ctx, narrow)
	if IsBadRequest(err) {
		// The map names no Pods, or else the request fails again, for a fault of its own.
		table, err = s.dump(ctx, request)
		exact = false
	}
	if err != nil || exact || PodColumns(table) == nil {
		return table, err
	}
	columns, received := PodColumns(table), len(table.Rows)
	table.Rows = slices.DeleteFunc(table.Rows, func(r maptable.Row) bool {
		return !slices.ContainsFunc(columns, func(i int) bool { return scope.HasPod(policy.PodName(r.Value(i).Text)) })
	})
	table.Matched -= received - len(table.Rows)
	if limit := int(request.GetLimit()); limit > 0 && len(table.Rows) > limit {
		table.Rows, table.Cut = table.Rows[:limit], true
	}
	return table, nil
}

// term returns a filter that keeps the scope's rows of a map, and whether it keeps only
// those. It does unless a selector has picked more Pods than a filter has room for.
func (s *Scope) term() (term string, exact bool) {
	if s.selector == nil {
		return "ns=" + s.namespace, true
	}
	// No Pod is called "/", which stands for none.
	if term = "pod=" + cmp.Or(strings.Join(s.pods(), "|"), "/"); len(term) <= filter.MaxLength/2 {
		return term, true
	}
	return "ns=" + cmp.Or(s.namespace, "*"), false
}
