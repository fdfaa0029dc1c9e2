package client

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// Past returns a reader of the scope's events and samples, by the labels that Pods had at the time.
// Flows are narrowed only by namespace, since only their merger shows where a Service led:
// traffic.OfHistory does the rest. Edits stay whole, since a verdict depends on what lies outside the scope.
func (s *Scope) Past(whole PastReader) PastReader {
	if s == nil {
		return whole
	}
	return PastFunc(func(ctx context.Context, q PastQuery) Results[*nodev1.History] {
		if s.namespace != "" {
			q.EventFilters = append(slices.Clip(q.EventFilters), "ns="+s.namespace)
			q.FlowFilters = append(slices.Clip(q.FlowFilters), "ns="+s.namespace)
		}
		if s.selector == nil {
			return whole.Past(ctx, q)
		}
		return s.selectedPast(ctx, whole, q)
	})
}

var errManySelected = errors.New("the selector picks too many workloads to sum their history: add a namespace")

func (s *Scope) selectedPast(ctx context.Context, whole PastReader, q PastQuery) Results[*nodev1.History] {
	labelled := q.without(history.Samples, history.Objects)
	labelled.Parts = append(labelled.Parts, history.Objects)
	if q.wants(history.Samples) && !q.wants(history.Flows) {
		labelled.Parts = append(labelled.Parts, history.Flows)
	}
	results := whole.Past(ctx, labelled)
	for cluster, histories := range ByCluster(results.Values()) {
		then := s.AsOf(histories)
		for _, h := range histories {
			h.Events = slices.DeleteFunc(h.Events, func(e *nodev1.Event) bool { return !then.HasFlow(flow.OfPacket(e)) })
		}
		if q.wants(history.Samples) {
			then.addSamples(ctx, whole, q, cluster, results)
		}
	}
	return results
}

// addSamples gives one cluster's results the samples of the scope's Pods. A source sums them, so it is told the Pods by name.
func (s *Scope) addSamples(ctx context.Context, whole PastReader, q PastQuery, cluster string, results Results[*nodev1.History]) {
	term := s.flowTerm()
	q.Parts, q.FlowFilters = []nodev1.HistoryPart{history.Samples}, append(slices.Clip(q.FlowFilters), term)
	samples, failures := map[string][]*nodev1.Sample{}, map[string]error{}
	err := errManySelected
	if len(term) <= filter.MaxLength*3/4 {
		summed := whole.Past(ctx, q)
		err = summed.Err()
		for _, r := range summed {
			if failures[r.Node] = r.Err; r.Err == nil && r.Value.GetCluster() == cluster {
				samples[r.Node] = r.Value.GetSamples()
			}
		}
	}
	for i := range results {
		if r := &results[i]; r.Err == nil && r.Value.GetCluster() == cluster {
			if r.Value.Samples, r.Err = samples[r.Node], failures[r.Node]; err != nil {
				r.Err = err
			}
		}
	}
}

// flowTerm returns a filter that keeps the flows of the Pods that the selector has picked.
// It names a workload in place of its Pods if all of them were picked.
func (s *Scope) flowTerm() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	// Nothing is called "/", which stands for none.
	pods, workloads, partly := sets.New("/"), sets.New("/"), sets.New[policy.Workload]("")
	for _, m := range s.checked {
		if !m.in && !m.unseen {
			partly.Insert(m.workload)
		}
	}
	for name, m := range s.checked {
		if m.in && partly.Has(m.workload) {
			pods.Insert(string(name))
		} else if m.in {
			workloads.Insert(string(m.workload))
		}
	}
	return "pod=" + strings.Join(sets.List(pods), "|") + " or workload=" + strings.Join(sets.List(workloads), "|")
}

// AsOf returns the scope as it was in the histories of one cluster: its selector picks Pods by the labels that those hold.
func (s *Scope) AsOf(histories []*nodev1.History) *Scope {
	if s.Selector() == "" {
		return s
	}
	var named []string
	var found []*policy.Pod
	for _, h := range histories {
		named = append(named, podsOf(h.GetEvents(), h.GetFlows())...)
		for _, object := range wire.DecodeAll(h.GetObjects()) {
			if pod, ok := object.(*policy.Pod); ok {
				found = append(found, pod)
			}
		}
	}
	then := &Scope{namespace: s.namespace, selector: s.selector, checked: map[policy.PodName]membership{}}
	then.record(named, found)
	return then
}

// podsOf returns the Pods that events and flows name, once each.
func podsOf(events []*nodev1.Event, flows []*nodev1.Flow) []string {
	pods := sets.New[string]()
	for _, e := range events {
		pods.Insert(e.GetSrcPod(), e.GetDstPod())
	}
	for _, f := range flows {
		pods.Insert(f.GetSrc().GetPod(), f.GetDst().GetPod())
		for _, backend := range f.GetBackends() {
			pods.Insert(backend.GetPod())
		}
	}
	return pods.Delete("").UnsortedList()
}

// ByCluster groups histories by the name of their cluster.
func ByCluster(histories []*nodev1.History) map[string][]*nodev1.History {
	clusters := map[string][]*nodev1.History{}
	for _, h := range histories {
		clusters[h.GetCluster()] = append(clusters[h.GetCluster()], h)
	}
	return clusters
}
