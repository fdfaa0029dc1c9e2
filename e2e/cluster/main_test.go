//go:build linux

package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
	"github.com/juneau-top/juneau-top/internal/install"
)

const deploy = "../../deploy"

var (
	// bin is the folder that holds juneau-top.
	bin = os.Getenv("JUNEAU_BIN")
	// cluster has deploy/ installed. It is nil outside make e2e.
	cluster *testcluster.Cluster
	// sharers counts the tests that the disruptive one has to wait for.
	sharers sync.WaitGroup
)

func TestMain(m *testing.M) {
	testcluster.RunIfHost()
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	flag.Parse()
	// The tests wait far more than they compute, and one waits for all the others.
	if err := flag.Set("test.parallel", "32"); err != nil {
		return err
	}
	image := os.Getenv("JUNEAU_IMAGE")
	if image == "" {
		m.Run()
		return nil
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if dir := os.Getenv("JUNEAU_CLUSTER"); dir == "" {
		cluster, err = testcluster.Start(ctx, image)
	} else {
		cluster, err = join(ctx, dir, image)
	}
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			fmt.Fprint(os.Stderr, diagnosis(ctx))
		}
		err = errors.Join(err, cluster.Close())
	}()
	if err := cluster.Apply(ctx, deploy); err != nil {
		return err
	}

	status := make(chan int, 1)
	go func() { status <- m.Run() }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case code := <-status:
		if code != 0 {
			return errors.New("tests failed: the cluster's logs are above")
		}
		return nil
	}
}

// join opens a kept cluster, and ends the Pods that run an older image of the same name.
func join(ctx context.Context, dir, image string) (*testcluster.Cluster, error) {
	kept, err := testcluster.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := kept.Import(ctx, image); err != nil {
		return nil, err
	}
	_, err = kept.Kubectl(ctx, "", "-n", install.Namespace, "delete", "pods", "--all")
	return kept, err
}

func diagnosis(ctx context.Context) string {
	pods, podsErr := cluster.Kubectl(ctx, "", "--request-timeout=5s", "get", "pods", "-A", "-o", "wide")
	events, eventsErr := cluster.Kubectl(ctx, "", "--request-timeout=5s", "get", "events", "-A", "--field-selector=type=Warning")
	if err := errors.Join(podsErr, eventsErr); err != nil {
		events += err.Error() + "\n"
	}
	return cluster.DaemonLogs() + cluster.PodLogs(install.Namespace) + pods + events
}

// share starts a test that runs beside the others, and so leaves the
// installation and other tests' objects alone.
func share(t *testing.T) {
	needCluster(t)
	sharers.Add(1)
	t.Cleanup(sharers.Done)
	t.Parallel()
}

func needCluster(t *testing.T) {
	if cluster == nil {
		t.Skip("needs a cluster: run make e2e")
	}
}

// kubectl runs as an administrator, must succeed, and returns its stdout.
func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	stdout, err := cluster.Kubectl(t.Context(), "", args...)
	if err != nil {
		t.Fatal(err)
	}
	return stdout
}

// apply applies YAML or JSON. The objects stay until the cluster ends.
func apply(t *testing.T, manifests string, args ...string) {
	t.Helper()
	if _, err := cluster.Kubectl(t.Context(), manifests, append([]string{"apply", "-f", "-"}, args...)...); err != nil {
		t.Fatal(err)
	}
}

// patience bounds the wait for something that must happen.
const patience = time.Minute

// startPatience bounds the wait for Pods to be ready. All tests start theirs at once, so the kubelets have a queue.
const startPatience = 3 * time.Minute

// eventually waits until try succeeds, and else fails with its last error.
func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", patience, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}
