package testcluster

import (
	"context"

	"github.com/juneau-top/juneau-top/internal/install"
)

// Apply applies a kustomization of deploy/, and waits for the rollouts in its namespace.
func (c *Cluster) Apply(ctx context.Context, kustomization string) error {
	if _, err := c.Kubectl(ctx, "", "apply", "-k", kustomization); err != nil {
		return err
	}
	_, err := c.Kubectl(ctx, "", "-n", install.Namespace, "rollout", "status", "--timeout=2m", "deployments,daemonsets")
	return err
}
