package client

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Scope is the Pods that a namespace and a label selector pick, as kubectl's -n and -l do.
// A nil Scope holds everything. It is safe for concurrent use, and no method blocks.
type Scope struct {
	namespace string
	// selector is nil if the namespace alone decides.
	selector labels.Selector
	members  atomic.Pointer[members]
}

// members is what a selector has picked, since events and maps carry no labels.
type members struct {
	pods      sets.Set[policy.PodName]
	workloads sets.Set[policy.Workload]
}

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
	s := &Scope{namespace: namespace, selector: parsed}
	s.members.Store(&members{})
	return s, nil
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
	return s == nil || s.hasNamespaceOf(string(name)) && (s.selector == nil || s.members.Load().pods.Has(name))
}

// HasWorkload reports whether any Pod of a workload is in the scope.
func (s *Scope) HasWorkload(w policy.Workload) bool {
	return s == nil || s.hasNamespaceOf(w.Name()) && (s.selector == nil || s.members.Load().workloads.Has(w))
}

// HasEnd reports whether an end's Pod is in the scope, or its workload if it names no Pod.
func (s *Scope) HasEnd(e flow.End) bool {
	if e.Pod != "" {
		return s.HasPod(e.Pod)
	}
	return s.HasWorkload(e.Workload)
}

// HasFlow reports whether either end of a flow is in the scope. A Service that
// was dialled counts as an end in its namespace.
func (s *Scope) HasFlow(f flow.Flow) bool {
	return s.HasEnd(f.From) || s.HasEnd(f.To) || s.selector == nil && s.hasNamespaceOf(f.Via)
}

// Learn finds the scope's Pods in a model.
func (s *Scope) Learn(model *policy.Model) {
	if s == nil {
		return
	}
	found := &members{pods: sets.New[policy.PodName](), workloads: sets.New[policy.Workload]()}
	for _, pod := range model.SortedPods() {
		if s.Selects(pod) {
			found.pods.Insert(pod.Name)
			found.workloads.Insert(pod.Workload)
		}
	}
	s.members.Store(found)
}

// Scope returns what the cluster is narrowed to, or nil.
func (c *Cluster) Scope() *Scope { return c.scope }

// Scoped narrows the cluster to a scope, or with nil widens it again.
func (c *Cluster) Scoped(ctx context.Context, scope *Scope) (*Cluster, error) {
	scoped := *c
	scoped.scope = scope
	if scope.Selector() != "" {
		model, err := c.Model(ctx)
		if err != nil {
			return nil, err
		}
		scope.Learn(model)
	}
	return &scoped, nil
}
