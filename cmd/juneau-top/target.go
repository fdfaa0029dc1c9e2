package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/lab"
)

// target holds the flags that say which nodes a command talks to.
type target struct {
	// lab is empty unless --lab was given.
	lab   string
	addrs []string
	nodes []string
	tls   client.TLSFiles
}

func (t *target) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&t.lab, "lab", "", "use the lab of this `name` (default \""+lab.DefaultName+"\")")
	flags.StringArrayVar(&t.addrs, "addr", nil, "use the agent at this `address`: a Unix socket or HOST:PORT (repeatable)")
	flags.StringSliceVar(&t.nodes, "node", nil, "use only the node of this `name` (repeatable)")
	flags.StringVar(&t.tls.Cert, "tls-cert", "", "client certificate `file`, for HOST:PORT")
	flags.StringVar(&t.tls.Key, "tls-key", "", "its private key `file`")
	flags.StringVar(&t.tls.CA, "tls-ca", "", "`file` of the CA that signs the agents' certificates")
}

// labName names the lab that the command is about.
func (t *target) labName() string { return cmp.Or(t.lab, lab.DefaultName) }

// connect returns the target's nodes. The caller closes the cluster.
func (t *target) connect(ctx context.Context) (*client.Cluster, error) {
	name, routes, err := t.routes()
	if err != nil {
		return nil, err
	}
	whole, err := client.Connect(ctx, name, routes)
	if err != nil {
		return nil, err
	}
	cluster, err := whole.Only(t.nodes...)
	if err != nil {
		return nil, errors.Join(err, whole.Close())
	}
	return cluster, nil
}

func (t *target) routes() (name string, routes []client.Route, err error) {
	if len(t.addrs) == 0 {
		routes, err = t.labRoutes()
		return t.labName(), routes, err
	}
	if t.lab != "" {
		return "", nil, usagef("--lab and --addr both name a target: pass only one")
	}
	for _, addr := range t.addrs {
		route, err := client.ParseRoute(addr, t.tls)
		if errors.Is(err, client.ErrNeedTLS) {
			return "", nil, usagef("%w: pass --tls-cert, --tls-key and --tls-ca", err)
		}
		if err != nil {
			return "", nil, usageError(err)
		}
		routes = append(routes, route)
	}
	return strings.Join(t.addrs, ","), routes, nil
}

func (t *target) labRoutes() ([]client.Route, error) {
	sockets, err := lab.Sockets(t.labName())
	if errors.Is(err, lab.ErrNotFound) && t.lab == "" {
		return nil, fmt.Errorf("no target, and no lab named %q is up: pass --lab NAME or --addr ADDRESS, or try 'juneau-top demo'", lab.DefaultName)
	}
	if err != nil {
		return nil, err
	}
	var routes []client.Route
	for node, path := range sockets {
		routes = append(routes, client.SocketRoute(node, path))
	}
	return routes, nil
}
