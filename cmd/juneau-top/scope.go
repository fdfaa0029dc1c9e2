package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// scope returns what -n and -l pick, or nil without them.
func (t *target) scope() (*client.Scope, error) {
	scope, err := client.ParseScope(t.namespace, t.selector)
	if err != nil {
		return nil, usageError(err)
	}
	return scope, nil
}

// checkScope refuses a malformed -n or -l, and both on a command that would ignore them.
func (t *target) checkScope(cmd *cobra.Command, _ []string) error {
	whole := map[string]string{
		"check":    "it checks files as a whole",
		"preview":  "a change can cut connections in any namespace",
		"record":   "a recording holds everything, so narrow its replay instead",
		"bpf list": "maps belong to nodes, so narrow 'bpf dump' instead",
		"version":  "agents belong to nodes",
		"lab":      "it acts on a whole lab, and names a Pod as NAMESPACE/NAME",
	}
	scope, err := t.scope()
	for c := cmd; scope != nil && c.HasParent(); c = c.Parent() {
		name := strings.TrimPrefix(c.CommandPath(), c.Root().CommandPath()+" ")
		if why, refuses := whole[name]; refuses {
			return usagef("%s does not take -n or -l: %s", name, why)
		}
	}
	return err
}

// warnOutside warns that -n changes nothing, unless it is one of the namespaces of what was named.
func (t *target) warnOutside(cmd *cobra.Command, namespaces ...string) {
	if t.namespace != "" && !slices.Contains(namespaces, t.namespace) {
		notice(cmd, "warning: -n %s has no effect: nothing that you named is in that namespace", t.namespace)
	}
}

// coverScope covers the nodes of the scope's Pods before others. It says if the scope is empty.
func coverScope(cmd *cobra.Command, cluster *client.Cluster) *client.Cluster {
	if cluster.Scope() == nil {
		return cluster
	}
	hosts, err := cluster.Hosts(cmd.Context())
	if err != nil {
		notice(cmd, "warning: cannot tell where the Pods of %s run: %v", cluster.Scope(), err)
	} else if len(hosts) == 0 && !cluster.Scope().HasExternals(cmd.Context(), cluster) {
		notice(cmd, "no Pod is in the scope %s", cluster.Scope())
	}
	return cluster.Covering(hosts...)
}

func namespaceNames(ctx context.Context, cluster *client.Cluster) (names []string) {
	for _, pod := range podNames(ctx, cluster) {
		names = append(names, policy.PodName(pod).Namespace())
	}
	slices.Sort(names)
	return slices.Compact(names)
}
