package lab

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// apply takes the lab from its current state to the one that the bundle asks for.
// Wherever it is interrupted, the next apply can go on.
func (f folder) apply(ctx context.Context, current *state, bundle *manifest.Bundle) error {
	// A lab gets its state file only when it is complete.
	first := current.LastNode == 0
	var previous *manifest.Bundle
	if !first {
		var err error
		if previous, err = f.inForce(); err != nil {
			return err
		}
	}
	next, placed, err := current.plan(bundle, previous)
	if err != nil {
		return err
	}
	manifests, err := placed.Marshal()
	if err != nil {
		return err
	}

	kept := current.common(next)
	if !first {
		if err := f.save(kept); err != nil {
			return err
		}
	}
	if err := f.prune(kept); err != nil {
		return err
	}
	// As in a cluster, a Pod is an object before it is a link.
	if err := f.replace(f.manifestFile(), manifests); err != nil {
		return err
	}
	if err := f.build(ctx, kept, next); err != nil {
		return err
	}
	if err := f.enforce(ctx, next, placed.Revision, slices.Sorted(maps.Keys(next.Nodes))...); err != nil {
		return err
	}
	// No address leads to a backend before the hooks know that it does.
	if err := f.proxy(next, placed.Model()); err != nil {
		return err
	}
	for name, p := range next.Pods {
		if kept.Pods[name] != p {
			if err := f.connectPod(ctx, p); err != nil {
				return fmt.Errorf("connect Pod %s: %w", name, err)
			}
		}
	}
	return f.save(next)
}

// build makes the parts that are missing, and the addresses and routes of every node and machine.
func (f folder) build(ctx context.Context, kept, next *state) error {
	for name, n := range next.Nodes {
		if kept.Nodes[name] != n {
			if err := f.createHost(ctx, f.nodeNamespace(n), forwarding); err != nil {
				return fmt.Errorf("create node %s: %w", name, err)
			}
		}
	}
	for name, p := range next.Pods {
		if err := ctx.Err(); err != nil {
			return err
		}
		if kept.Pods[name] != p {
			if err := f.createPod(name, p, next.Leases[p.ID]); err != nil {
				return fmt.Errorf("create Pod %s: %w", name, err)
			}
		}
	}
	for name, m := range next.Machines {
		if _, built := kept.Machines[name]; !built {
			if err := f.createHost(ctx, f.machineNamespace(m), noForwarding); err != nil {
				return fmt.Errorf("create %s: %w", name, err)
			}
		}
		if err := InNamespace(f.machineNamespace(m), func() error { return next.configureMachine(ctx, m) }); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for name, n := range next.Nodes {
		if err := InNamespace(f.nodeNamespace(n), func() error { return next.configureNode(ctx, n) }); err != nil {
			return fmt.Errorf("node %s: %w", name, err)
		}
	}
	if next.HasOutside {
		if err := InNamespace(f.fabricNamespace(), func() error { return next.configureOutside(ctx) }); err != nil {
			return fmt.Errorf("the outside host: %w", err)
		}
	}
	return nil
}

// enforce returns once the nodes' agents run and enforce the revision.
func (f folder) enforce(ctx context.Context, s *state, revision string, nodes ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range nodes {
		n := s.Nodes[name]
		pods := maps.Clone(s.Pods)
		maps.DeleteFunc(pods, func(_ policy.PodName, p pod) bool { return p.Node != n })
		group.Go(func() error {
			a, err := f.ensureAgent(s.Agent, name, n)
			if err != nil {
				return err
			}
			defer a.close()
			return a.await(ctx, revision, pods)
		})
	}
	return group.Wait()
}

// inForce returns the objects that the agents read.
func (f folder) inForce() (*manifest.Bundle, error) {
	return manifest.Load([]string{f.manifests()}, nil)
}
