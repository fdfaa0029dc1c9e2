//go:build linux

package main

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/juneau-top/juneau-top/internal/controller"
	"github.com/juneau-top/juneau-top/internal/controller/leader"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/kube/health"
)

func newControllerCommand() *cobra.Command {
	var kubeconfig, httpListen string
	var tokenOnly bool
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Allocate ids and addresses, mirror other clusters, and write status, in a cluster",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			collectSooner()
			return runController(cmd.Context(), kubeconfig, httpListen, tokenOnly, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "serve the cluster in this `file` (default: the cluster that the controller runs in)")
	flags.StringVar(&httpListen, "http-listen", "", "serve /healthz and /readyz on this `HOST:PORT`")
	flags.BoolVar(&tokenOnly, "token-only", false, "only create the agents' token, which is all that observing needs")
	return cmd
}

func runController(ctx context.Context, kubeconfig, httpListen string, tokenOnly bool, log *slog.Logger) error {
	kube.RouteLogs(log)
	config, err := kube.Config(kubeconfig)
	if err != nil {
		return err
	}
	c, err := controller.New(config, log)
	if err != nil {
		return err
	}
	// A standby is ready too, or a rolling update would wait for ever.
	var ready atomic.Bool
	election := leader.Election{
		Namespace: install.Namespace,
		Name:      install.ControllerLease,
		Log:       log,
		Lead: func(ctx context.Context, term *leader.Term) {
			ready.Store(false)
			c.Lead(ctx, term, func() { ready.Store(true) })
			ready.Store(false)
		},
		Follow: func(holder string) {
			log.Info("standing by", "leader", holder)
			ready.Store(true)
		},
	}
	group, ctx := errgroup.WithContext(ctx)
	if tokenOnly {
		group.Go(func() error { c.KeepToken(ctx, func() { ready.Store(true) }); return nil })
	} else {
		group.Go(func() error { return election.Run(ctx, config) })
	}
	group.Go(func() error {
		return health.Serve(ctx, httpListen, func() error {
			if !ready.Load() {
				return errors.New("no leader is known, or the objects have not been read yet")
			}
			return nil
		}, nil)
	})
	return group.Wait()
}
