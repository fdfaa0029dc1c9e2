package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Scope is the Pods that a namespace and a label selector pick, as kubectl's -n and -l do.
// A nil Scope holds everything. It is safe for concurrent use, and no method blocks.
type Scope struct {
	namespace string
	// selector is nil if the namespace alone decides.
	selector labels.Selector

	// Events and maps carry no labels, so the scope keeps what it has found out about Pods.
	mu        sync.RWMutex
	checked   map[policy.PodName]membership
	workloads sets.Set[policy.Workload]
	swept     time.Time
}

// membership is what a selector made of one Pod's labels.
type membership struct {
	at       time.Time
	workload policy.Workload
	in       bool
	// unseen says that the Pod was gone before its labels could be read.
	unseen bool
}

const (
	// labelsLifetime is how long a Pod's labels are trusted.
	labelsLifetime = 10 * time.Second
	// sweepInterval is how often the Pods outside the scope are forgotten.
	sweepInterval = time.Minute
)

// ParseScope returns the scope of a namespace and a selector, or nil if both are empty.
func ParseScope(namespace, selector string) (*Scope, error) {
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, fmt.Errorf("%q is no namespace: a name has up to 63 lower-case letters, digits and dashes", namespace)
	}
	parsed, err := labels.Parse(selector)
	switch {
	case err != nil:
		return nil, fmt.Errorf("selector %q: %w", selector, err)
	case parsed.Empty() && namespace == "":
		return nil, nil
	case parsed.Empty():
		parsed = nil
	}
	return &Scope{namespace: namespace, selector: parsed, checked: map[policy.PodName]membership{}}, nil
}

// Namespace returns the scope's namespace, or "" for all.
func (s *Scope) Namespace() string {
	if s == nil {
		return ""
	}
	return s.namespace
}

// Selector returns the scope's label selector, or "" for none.
func (s *Scope) Selector() string {
	if s == nil || s.selector == nil {
		return ""
	}
	return s.selector.String()
}

// String reads like "shop", "app=db" or "shop app=db". It is empty for a nil Scope.
func (s *Scope) String() string { return strings.TrimSpace(s.Namespace() + " " + s.Selector()) }

// HasNamespace reports whether a namespace may hold Pods of the scope.
func (s *Scope) HasNamespace(namespace string) bool {
	return s.Namespace() == "" || s.namespace == namespace
}

// Selects reports whether a Pod is in the scope, by its own labels.
func (s *Scope) Selects(pod *policy.Pod) bool {
	return s == nil || s.hasNamespaceOf(string(pod.Name)) && (s.selector == nil || s.selector.Matches(labels.Set(pod.Labels)))
}

func (s *Scope) hasNamespaceOf(name string) bool {
	namespace, _, _ := strings.Cut(name, "/")
	return name != "" && s.HasNamespace(namespace)
}

// HasPod reports whether the named Pod is in the scope. With a selector it knows
// the Pods that [Scope.Learn] or a [Cluster.Scoped] cluster has found.
func (s *Scope) HasPod(name policy.PodName) bool {
	return s == nil || s.hasNamespaceOf(string(name)) && (s.selector == nil || s.membership(name).in)
}

func (s *Scope) membership(name policy.PodName) membership {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.checked[name]
}

// HasWorkload reports whether any Pod of a workload is in the scope.
func (s *Scope) HasWorkload(w policy.Workload) bool {
	if s == nil {
		return true
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.hasNamespaceOf(w.Name()) && (s.selector == nil || s.workloads.Has(w))
}

// HasEnd reports whether an end's Pod is in the scope. Its workload decides if it
// names no Pod, or one that was gone before its labels could be read. An External is in
// the scope of its namespace, and in none with a selector.
func (s *Scope) HasEnd(e flow.End) bool {
	if s != nil && e.Name != "" {
		if ref, ok := e.External(); ok {
			return s.selector == nil && s.HasNamespace(ref.OwnNamespace())
		}
	}
	if s == nil || e.Pod != "" && !s.membership(e.Pod).unseen {
		return s.HasPod(e.Pod)
	}
	return s.HasWorkload(e.Workload)
}

// HasFlow reports whether either end of a flow is in the scope. A Service that
// was dialled counts as an end in its namespace.
func (s *Scope) HasFlow(f flow.Flow) bool {
	return s.HasEnd(f.From) || s.HasEnd(f.To) || s.selector == nil && s.hasNamespaceOf(f.Via)
}

// Status returns a node's status with only the scope's Pods among its endpoints.
func (s *Scope) Status(whole *nodev1.StatusResponse) *nodev1.StatusResponse {
	if s == nil || whole == nil {
		return whole
	}
	status := proto.CloneOf(whole)
	status.Endpoints = slices.DeleteFunc(status.Endpoints, func(e *nodev1.Endpoint) bool { return !s.HasPod(policy.PodName(e.GetPod())) })
	return status
}

// Learn finds the scope's Pods in a model.
func (s *Scope) Learn(model *policy.Model) {
	if s.Selector() != "" {
		s.record(nil, model.SortedPods())
	}
}

// unchecked returns, once each, the Pods whose labels the scope needs and lacks.
func (s *Scope) unchecked(pods []string) []string {
	if s == nil || s.selector == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	due, trusted := sets.New[string](), time.Now().Add(-labelsLifetime)
	for _, pod := range pods {
		if s.hasNamespaceOf(pod) && s.checked[policy.PodName(pod)].at.Before(trusted) {
			due.Insert(pod)
		}
	}
	return due.UnsortedList()
}

// record notes the Pods that were found. One that was asked for and is gone stays
// as it was, since its events and flows outlast it.
func (s *Scope) record(asked []string, found []*policy.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Sub(s.swept) > sweepInterval {
		s.swept = now
		maps.DeleteFunc(s.checked, func(_ policy.PodName, m membership) bool { return !m.in && now.Sub(m.at) > sweepInterval })
	}
	for _, name := range asked {
		m, known := s.checked[policy.PodName(name)]
		m.at, m.unseen = now, m.unseen || !known
		s.checked[policy.PodName(name)] = m
	}
	changed := false
	for _, pod := range found {
		if s.hasNamespaceOf(string(pod.Name)) {
			in := s.Selects(pod)
			changed = changed || in != s.checked[pod.Name].in
			s.checked[pod.Name] = membership{at: now, workload: pod.Workload, in: in}
		}
	}
	if changed {
		s.workloads = sets.New[policy.Workload]()
		for _, m := range s.checked {
			if m.in {
				s.workloads.Insert(m.workload)
			}
		}
	}
}

// pods lists the Pods that the selector has picked.
func (s *Scope) pods() (names []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for name, m := range s.checked {
		if m.in {
			names = append(names, string(name))
		}
	}
	return names
}

// HasExternals reports whether an External is in the scope. If no node can tell, it reports false.
func (s *Scope) HasExternals(ctx context.Context, objects PolicyReader) bool {
	if s.selector != nil {
		return false
	}
	model, err := objects.Model(ctx, policy.EveryExternal)
	if err != nil {
		return false
	}
	for x := range model.AllExternals {
		if s.HasNamespace(x.Namespace) {
			return true
		}
	}
	return false
}
