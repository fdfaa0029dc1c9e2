//go:build linux

package kubelet

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/source"
)

// recheck is how long the kernel is trusted to have kept the rules. A network manager may flush them.
const recheck = 2 * time.Second

const noLease = "the cluster's CNI gave the Pod no IPv4 address that the agent can find, " +
	"so it has no probes, shared Services or way out"

// Probes keeps the node's routes to the probe ports of its overlay Pods. It is safe for concurrent use.
type Probes struct {
	Enforcer *enforce.Enforcer

	mu sync.Mutex
	// paths, failed and err are of the latest write to the kernel.
	paths   map[netip.AddrPort]hop
	failed  map[netip.AddrPort]error
	err     error
	written time.Time

	latest atomic.Pointer[findings]
}

// findings is what a Sync has to say.
type findings struct {
	conditions map[podID]conditions
	problems   []source.Problem
}

// Run calls Sync after every change of what is in force, and then changed, until ctx ends.
func (p *Probes) Run(ctx context.Context, changed func()) {
	for {
		state := p.Enforcer.State()
		p.Sync()
		changed()
		select {
		case <-ctx.Done():
			return
		case <-state.Superseded():
		}
	}
}

// Admit returns an error if an overlay Pod that is about to start has to wait for its address to be its own.
// Once it ran, its probes would pass on another's health, or cost the other its own.
func (p *Probes) Admit(pod *policy.Pod) (err error) {
	p.Enforcer.View(func(m *policy.Model) {
		if found := newCensus(m, p.Enforcer.State()).obstacle(pod); found != nil {
			err = found
		}
	})
	return err
}

// Route calls Sync for a Pod that is about to start, and then Admit again, since another may have started meanwhile.
// A route that fails does not hold the Pod: its condition says so, and a later Sync tries again.
func (p *Probes) Route(pod *policy.Pod) error {
	p.Sync()
	return p.Admit(pod)
}

// Sync brings the routes in line with what is in force. It changes nothing before the objects have been read.
func (p *Probes) Sync() {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.Enforcer.State()
	if !state.Synced {
		return
	}
	var (
		tenants []tenant
		paths   map[netip.AddrPort]hop
		clashes = map[policy.PodName]*clash{}
	)
	p.Enforcer.View(func(m *policy.Model) {
		c := newCensus(m, state)
		tenants, paths = c.tenants, c.paths()
		for _, t := range tenants {
			clashes[t.Name] = c.clashOf(t.Pod)
		}
	})
	if due := time.Since(p.written) > recheck && (len(paths) > 0 || p.err != nil); due || p.written.IsZero() || !maps.Equal(paths, p.paths) {
		p.failed, p.err = writePaths(paths)
		p.paths, p.written = paths, time.Now()
	}

	found := &findings{conditions: map[podID]conditions{}}
	if p.err != nil {
		found.problems = []source.Problem{{Where: "routing rules", Message: p.err.Error(), Warning: true}}
	}
	for _, t := range tenants {
		has := conditions{leased: leasedCondition(t), probes: p.probesCondition(t, clashes[t.Name])}
		found.conditions[podID{t.Name, t.UID}] = has
		if has.probes.failed() {
			message := has.probes.Message
			if c := clashes[t.Name]; c != nil {
				message = fmt.Sprintf("clashes with %s: %s", c.owner, message)
			}
			found.problems = append(found.problems, source.Problem{Where: t.Ref().String(), Message: message, Warning: true})
		}
	}
	p.latest.Store(found)
}

func leasedCondition(t tenant) condition {
	switch {
	case !t.started() && t.Leased().IsValid():
		// The cluster's CNI may give that address to another Pod now.
		return newCondition(v1alpha1.ConditionLeased, false, v1alpha1.ReasonNoSandbox, "the Pod's network has been taken down")
	case !t.started() || t.link.Err != nil && !t.link.Leased.IsValid():
		return condition{}
	case !t.link.Leased.IsValid():
		return newCondition(v1alpha1.ConditionLeased, false, v1alpha1.ReasonNoLease, noLease)
	}
	return newCondition(v1alpha1.ConditionLeased, true, v1alpha1.ReasonLeased, t.link.Leased.String())
}

func (p *Probes) probesCondition(t tenant, found *clash) condition {
	switch {
	case found != nil:
		return newCondition(v1alpha1.ConditionProbes, false, v1alpha1.ReasonAddressClash, found.Error())
	case len(t.ProbePorts) == 0 || !t.started():
		return condition{}
	case !t.link.Leased.IsValid():
		return newCondition(v1alpha1.ConditionProbes, false, v1alpha1.ReasonNoLease, noLease)
	}
	for _, port := range t.ProbePorts {
		if err := p.failed[netip.AddrPortFrom(t.IPv4(), port)]; err != nil {
			return newCondition(v1alpha1.ConditionProbes, false, v1alpha1.ReasonRouteFailed, fmt.Sprintf("route the kubelet's probes to port %d: %v", port, err))
		}
	}
	return newCondition(v1alpha1.ConditionProbes, true, v1alpha1.ReasonRouted, "the node reaches the Pod's probe ports")
}

func (p *Probes) findings() *findings {
	if found := p.latest.Load(); found != nil {
		return found
	}
	return &findings{}
}

// Problems returns the Pods that probes do not reach, and why.
func (p *Probes) Problems() []source.Problem { return p.findings().problems }
