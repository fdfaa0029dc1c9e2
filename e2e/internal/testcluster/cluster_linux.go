package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/install"
)

// The hosts.
const (
	ControlPlane = "cp"
	PTPNode      = "n1"
	BridgeNode   = "n2"

	// IPv6FirstNode lists its own IPv6 address first, and so those of its Pods.
	// The kubelet probes them there, and the API server reaches the kubelet there.
	IPv6FirstNode = BridgeNode
)

// Cluster is a running cluster. All methods but Close are safe for concurrent use.
type Cluster struct {
	dir   string
	state state

	// Only the process that started the cluster has these.
	lock         *os.File
	hosts        map[string]*host
	closeGateway func()
}

// Start returns once both nodes are ready and have Busybox and the given
// images, which are OCI archives. The program must have called RunIfHost.
func Start(ctx context.Context, images ...string) (*Cluster, error) {
	programs, err := findPrograms()
	if err != nil {
		return nil, err
	}
	c := &Cluster{state: state{Version: stateVersion, Programs: programs}, hosts: map[string]*host{}}
	err = c.claim()
	if err == nil {
		err = c.boot(ctx, images)
	}
	if err != nil {
		if ctx.Err() == nil {
			err = fmt.Errorf("%w\n%s", err, c.DaemonLogs())
		}
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Dir is the cluster's folder, which Open takes.
func (c *Cluster) Dir() string { return c.dir }

// Kubeconfig is the path of an administrator's kubeconfig.
func (c *Cluster) Kubeconfig() string { return c.path("kubeconfig") }

// KubectlPath is the path of a kubectl of the cluster's version.
func (c *Cluster) KubectlPath() string { return c.state.Programs["kubectl"] }

// Kubectl runs kubectl as an administrator and returns its stdout. An error
// holds its stderr.
func (c *Cluster) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	return c.kubectl(ctx, c.Kubeconfig(), stdin, args)
}

func (c *Cluster) kubectl(ctx context.Context, kubeconfig, stdin string, args []string) (string, error) {
	cmd := exec.CommandContext(ctx, c.KubectlPath(),
		append([]string{"--kubeconfig", kubeconfig, "--cache-dir", c.path("cache")}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), err
}

// Import gives both nodes the image in an OCI archive.
func (c *Cluster) Import(ctx context.Context, archive string) error {
	for _, n := range nodes() {
		cmd := exec.CommandContext(ctx, c.state.Programs["ctr"], "--address", c.HostPath(n.name, containerdSocket),
			"--namespace", "k8s.io", "images", "import", archive)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("import %s on %s: %w: %s", archive, n.name, err, bytes.TrimSpace(output))
		}
	}
	return nil
}

// HostPath is where this process sees the file that a host has at path.
func (c *Cluster) HostPath(host, path string) string {
	return fmt.Sprintf("/proc/%d/root%s", c.state.PIDs[host], path)
}

// Close ends a cluster that this process started, and removes all it left.
func (c *Cluster) Close() error {
	if c.lock == nil {
		return nil
	}
	defer c.lock.Close()
	if c.closeGateway != nil {
		c.closeGateway()
	}
	for _, h := range c.hosts {
		h.stop()
	}
	return remove(c.dir, c.state)
}

func (c *Cluster) path(elements ...string) string {
	return filepath.Join(c.dir, filepath.Join(elements...))
}

// await tries a step until it works, and gives up early if a host has ended.
func (c *Cluster) await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		for name, h := range c.hosts {
			if h.ended() {
				return fmt.Errorf("wait for %s: host %s ended", what, name)
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w: %w", what, ctx.Err(), err)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// Apply applies a kustomization of deploy/, and waits for the rollouts in its namespace.
func (c *Cluster) Apply(ctx context.Context, kustomization string) error {
	if _, err := c.Kubectl(ctx, "", "apply", "-k", kustomization); err != nil {
		return err
	}
	_, err := c.Kubectl(ctx, "", "-n", install.Namespace, "rollout", "status", "--timeout=2m", "deployments,daemonsets")
	return err
}

// DaemonLogs returns the end of the log of every daemon.
func (c *Cluster) DaemonLogs() string { return c.tails(8, "*", "*.log") }

// PodLogs returns the end of the log of every container in a namespace. It
// works without the API server.
func (c *Cluster) PodLogs(namespace string) string {
	return c.tails(30, "*", "pods", namespace+"_*", "*", "*.log")
}

func (c *Cluster) tails(count int, pattern ...string) string {
	var out strings.Builder
	paths, _ := filepath.Glob(c.path(pattern...))
	for _, path := range paths {
		content, _ := os.ReadFile(path) // The kubelet removes those of a deleted Pod.
		if len(content) == 0 {
			continue
		}
		fmt.Fprintf(&out, "==> %s\n", strings.TrimPrefix(path, c.dir+"/"))
		lines := strings.Split(strings.TrimSpace(string(content)), "\n")
		for _, line := range lines[max(0, len(lines)-count):] {
			fmt.Fprintf(&out, "%.400s\n", line)
		}
	}
	return out.String()
}
