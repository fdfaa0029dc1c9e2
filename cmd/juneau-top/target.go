package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/text"
)

// target holds the flags that say which nodes a command talks to.
type target struct {
	kube *kubeconfig
	// lab is empty unless --lab was given.
	lab         string
	addrs       []string
	credentials client.Credentials
	nodes       []string
	maxNodes    uint16
	// namespace and selector are -n and -l, as typed.
	namespace, selector string
}

func (t *target) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	t.kube = &kubeconfig{}
	t.kube.addFlags(flags)
	flags.StringVar(&t.lab, "lab", "", "use the lab of this `name` (without a kubeconfig context: \""+lab.DefaultName+"\")")
	flags.StringArrayVar(&t.addrs, "addr", nil, "use the agent at this `address`: a Unix socket or HOST:PORT (repeatable)")
	flags.StringSliceVar(&t.nodes, "node", nil, "use only the nodes of this `name`, or pattern such as 'pool-a-*' (repeatable)")
	flags.StringVarP(&t.namespace, "namespace", "n", "", "show only what concerns the Pods of this `namespace`")
	flags.StringVarP(&t.selector, "selector", "l", "", "show only what concerns the Pods with these `labels`, such as app=db")
	flags.Uint16Var(&t.maxNodes, "max-nodes", 32, "cover at most this `number` of nodes; 0 for all")
	flags.StringVar(&t.credentials.Token, "token-file", "", "`file` of the agents' token, for --addr 127.0.0.1:PORT")
	flags.StringVar(&t.credentials.PayloadToken, "payload-token-file", "", "`file` of the token for capturing payloads, for --addr HOST:PORT")
	flags.StringVar(&t.credentials.Cert, "tls-cert", "", "client certificate `file`, for --addr HOST:PORT")
	flags.StringVar(&t.credentials.Key, "tls-key", "", "its private key `file`")
	flags.StringVar(&t.credentials.CA, "tls-ca", "", "`file` of the CA that signs the agents' certificates")
}

// labName names the lab that the command is about.
func (t *target) labName() string { return cmp.Or(t.lab, lab.DefaultName) }

// given returns one flag of each kind of target that the command line names.
func (t *target) given() (flags []string) {
	if t.lab != "" {
		flags = append(flags, "--lab")
	}
	if len(t.addrs) > 0 {
		flags = append(flags, "--addr")
	}
	if flag := t.kube.given(); flag != "" {
		flags = append(flags, flag)
	}
	return flags
}

// connect returns the target's nodes. The caller closes the cluster.
func (t *target) connect(ctx context.Context) (*client.Cluster, error) {
	scope, err := t.scope()
	if err != nil {
		return nil, err
	}
	whole, err := t.whole(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := t.narrow(ctx, whole)
	if err == nil {
		cluster, err = cluster.Limit(int(t.maxNodes)).Scoped(ctx, scope)
	}
	if err != nil {
		return nil, errors.Join(err, whole.Close())
	}
	return cluster, nil
}

// survey is connect for a command that asks every node. It says if some are left out.
func (t *target) survey(cmd *cobra.Command) (*client.Cluster, error) {
	cluster, err := t.connect(cmd.Context())
	if err != nil {
		return nil, err
	}
	cluster = coverScope(cmd, cluster)
	if covered, known := len(cluster.Nodes()), len(cluster.Known()); covered < known {
		notice(cmd, "covering %s of %s nodes: choose others with --node, or more with --max-nodes", text.Number(covered), text.Number(known))
	}
	return cluster, nil
}

// askNodes puts one question to the target's nodes, and returns their answers.
func askNodes[T any](cmd *cobra.Command, t *target, ask func(*client.Cluster, context.Context) client.Results[T]) (client.Results[T], error) {
	cluster, err := t.survey(cmd)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	return answers(cmd, ask(cluster, cmd.Context()))
}

// narrow applies --node. If that fails because it names a node without an agent, the error says so.
func (t *target) narrow(ctx context.Context, cluster *client.Cluster) (*client.Cluster, error) {
	narrowed, err := t.only(cluster)
	if err == nil {
		return narrowed.Admitting(t.selects), nil
	}
	// If no agent can list the nodes, the first error stands.
	withoutAgent, _ := cluster.Limit(int(t.maxNodes)).NodesWithoutAgent(ctx)
	for _, pattern := range t.nodes {
		selected := func(node string) bool { return matchesNode(pattern, node) }
		if i := slices.IndexFunc(withoutAgent, selected); i >= 0 && !slices.ContainsFunc(cluster.Known(), selected) {
			return nil, fmt.Errorf("node %s has no agent, so Juneau sees and enforces nothing there", withoutAgent[i])
		}
	}
	return nil, err
}

func (t *target) only(cluster *client.Cluster) (*client.Cluster, error) {
	var names []string
	for _, pattern := range t.nodes {
		if !strings.ContainsAny(pattern, "*?[") || slices.Contains(cluster.Known(), pattern) {
			names = append(names, pattern)
			continue
		}
		before := len(names)
		for _, name := range cluster.Known() {
			switch matches, err := path.Match(pattern, name); {
			case err != nil:
				return nil, usagef("--node %q: %w", pattern, err)
			case matches:
				names = append(names, name)
			}
		}
		if len(names) == before {
			return nil, fmt.Errorf("no node matches %q", pattern)
		}
	}
	return cluster.Only(names...)
}

// selects reports whether --node leaves a node in.
func (t *target) selects(node string) bool {
	return len(t.nodes) == 0 || slices.ContainsFunc(t.nodes, func(pattern string) bool { return matchesNode(pattern, node) })
}

func matchesNode(pattern, node string) bool {
	matches, _ := path.Match(pattern, node) // narrow refuses a bad pattern.
	return matches
}

func (t *target) whole(ctx context.Context) (*client.Cluster, error) {
	given := t.given()
	switch {
	case len(given) > 1:
		return nil, usagef("%s and %s belong to different targets: pass only one", given[0], given[1])
	case len(t.addrs) > 0:
		return t.connectAddrs(ctx)
	case t.credentials.PayloadToken != "":
		return nil, usagef("--payload-token-file goes with --addr")
	case t.credentials != client.Credentials{}:
		return nil, usagef("--token-file, --tls-cert, --tls-key and --tls-ca go with --addr")
	case t.lab != "":
		return t.connectLab(ctx)
	}
	config, err := t.kube.load()
	if err != nil {
		return nil, err
	}
	if len(given) == 0 && config.CurrentContext == "" {
		return t.connectLab(ctx)
	}
	cluster, err := t.kube.connect(ctx, config)
	if err != nil && len(given) == 0 && slices.Contains(lab.Names(), lab.DefaultName) {
		return nil, fmt.Errorf("context %s: %w (for the lab, pass --lab %s)", config.CurrentContext, err, lab.DefaultName)
	}
	return cluster, err
}

func (t *target) connectAddrs(ctx context.Context) (*client.Cluster, error) {
	var routes []client.Route
	for _, addr := range t.addrs {
		route, err := client.ParseRoute(addr, t.credentials)
		switch {
		case errors.Is(err, client.ErrNeedToken):
			return nil, usagef("%w: pass --token-file, or --tls-cert, --tls-key and --tls-ca if it serves TLS", err)
		case errors.Is(err, client.ErrNeedTLS):
			return nil, usagef("%w: pass --tls-cert, --tls-key and --tls-ca", err)
		case err != nil:
			return nil, usageError(err)
		}
		routes = append(routes, route)
	}
	return client.Connect(ctx, strings.Join(t.addrs, ","), routes)
}

func (t *target) connectLab(ctx context.Context) (*client.Cluster, error) {
	name := t.labName()
	list := func(context.Context) (routes []client.Route, err error) {
		sockets, err := lab.Sockets(name)
		for node, socket := range sockets {
			routes = append(routes, client.SocketRoute(node, socket))
		}
		return routes, err
	}
	routes, err := list(ctx)
	if errors.Is(err, lab.ErrNotFound) && t.lab == "" {
		return nil, fmt.Errorf("no target: there is no current kubeconfig context, and no lab named %q is up: pass --context, --lab or --addr, or try 'juneau-top demo'", lab.DefaultName)
	}
	if err != nil {
		return nil, err
	}
	cluster, err := client.Connect(ctx, name, routes)
	if err != nil {
		return nil, err
	}
	return cluster.WithDiscovery(time.Second, list), nil
}
