//go:build linux

// Up keeps a test cluster running until it is interrupted, for `make cluster`.
// Its arguments are OCI archives for the nodes.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
)

func main() {
	testcluster.RunIfHost()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	began := time.Now()
	c, err := testcluster.Start(ctx, os.Args[1:]...)
	if err != nil {
		return err
	}
	fmt.Printf(`The cluster came up in %.0f s. Ctrl-C removes it. In another shell, as root:

  export KUBECONFIG=%s JUNEAU_CLUSTER=%s PATH=%s:$PATH
  kubectl apply -k deploy
  kubectl run box --image %s
`, time.Since(began).Seconds(), c.Kubeconfig(), c.Dir(), filepath.Dir(c.KubectlPath()), testcluster.Busybox)
	<-ctx.Done()
	return c.Close()
}
