package testcluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

const (
	remotePort = "6444"
	// RemoteEndpoint is where the cluster's hosts and Pods reach a Remote.
	RemoteEndpoint = apiAddress + ":" + remotePort
)

// Remote is the control plane of a second cluster, which has no nodes: an API server with a part
// of etcd and tokens of its own, and a controller manager that only gives out those tokens.
type Remote struct {
	c *Cluster
	// prefix is its part of etcd.
	prefix  string
	daemons []*exec.Cmd
}

// StartRemote starts a Remote in the control plane's network, and returns once it is ready. One can run at a time.
func (c *Cluster) StartRemote(ctx context.Context) (*Remote, error) {
	r := &Remote{c: c, prefix: "/remote-" + rand.Text()}
	err := c.writeKubeconfig(r.kubeconfig(), RemoteEndpoint, c.certificateUser("admin"))
	if err == nil {
		err = r.Serve(ctx)
	}
	if err == nil {
		err = r.start("kube-controller-manager", c.controllerManagerFlags("--kubeconfig="+r.kubeconfig(), "--controllers=serviceaccount-token-controller"))
	}
	if err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

// Serve starts the API server, and returns once it is ready. After Stop, it comes back with the objects that it had.
func (r *Remote) Serve(ctx context.Context) error {
	if err := r.start("kube-apiserver", r.c.apiServerFlags("--secure-port="+remotePort, "--etcd-prefix="+r.prefix,
		"--etcd-compaction-interval=0", "--service-account-issuer=https://remote.example", "--disable-admission-plugins=ServiceAccount")); err != nil {
		return err
	}
	return r.c.await(ctx, "the second API server", func(ctx context.Context) error {
		_, err := r.Kubectl(ctx, "", "get", "--raw", "/readyz")
		return err
	})
}

func (r *Remote) kubeconfig() string { return r.c.path("remote.kubeconfig") }

// start runs a program as a child of this process, since a host would end with it.
func (r *Remote) start(program string, args []string) error {
	log, err := os.Create(r.c.path(ControlPlane, "remote-"+program+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(r.c.state.Programs[program], args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := r.c.onHost(ControlPlane, cmd.Start); err != nil {
		return fmt.Errorf("start the second %s: %w", program, err)
	}
	r.daemons = append(r.daemons, cmd)
	return nil
}

// Kubectl is [Cluster.Kubectl] for the second cluster.
func (r *Remote) Kubectl(ctx context.Context, stdin string, args ...string) (stdout string, err error) {
	err = r.c.onHost(ControlPlane, func() (err error) {
		stdout, err = r.c.kubectl(ctx, r.kubeconfig(), stdin, args)
		return err
	})
	return stdout, err
}

// Stop kills the programs, as a crash would, and returns once they are gone.
func (r *Remote) Stop() {
	for _, cmd := range r.daemons {
		_, _ = cmd.Process.Kill(), cmd.Wait() // Its log says if it had ended already.
	}
	r.daemons = nil
}
