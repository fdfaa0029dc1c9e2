//go:build linux

package node

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/node/internal/kubelet"
	"github.com/juneau-top/juneau-top/node/internal/source"
)

// openProbes prepares the routes for the kubelet's probes and, on a cluster, the writing of the Pods' conditions.
func (a *agent) openProbes() error {
	a.probes = &kubelet.Probes{Enforcer: a.Enforcer}
	if a.cfg.Manifests != "" || a.cfg.Observe {
		return nil
	}
	config, err := kube.Config(a.cfg.Kubeconfig)
	if err != nil {
		return err
	}
	// It sends one request at a time, and the default limit would keep starting Pods unknown to their peers.
	config.QPS = -1
	client, err := kube.NewClient(config)
	if err != nil {
		return err
	}
	a.publisher = kubelet.NewPublisher(client, a.probes)
	return nil
}

// runProbes keeps those routes and conditions until ctx ends. An observer has neither.
func (a *agent) runProbes(ctx context.Context, group *errgroup.Group) {
	if a.cfg.Observe {
		return
	}
	changed := func() {}
	if a.publisher != nil {
		changed = a.publisher.Wake
		group.Go(func() error { a.publisher.Run(ctx); return nil })
	}
	group.Go(func() error { a.probes.Run(ctx, changed); return nil })
}

// probeProblems returns the Pods that probes do not reach, or whose conditions cannot be written.
func (a *agent) probeProblems() []source.Problem {
	if a.publisher == nil {
		return a.probes.Problems()
	}
	return slices.Concat(a.probes.Problems(), a.publisher.Problems())
}
