//go:build linux

package cluster

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
)

// hostAgent is where the DaemonSet leaves juneau-node.
const hostAgent = "/opt/cni/bin/juneau-node"

// breakGlass opens and closes the server's node while its agent and the API server hang.
func breakGlass(t *testing.T, s stream) {
	node := s.server.node
	apiServer, err := cluster.Process(testcluster.ControlPlane, "kube-apiserver")
	if err != nil {
		t.Fatal(err)
	}
	defer suspend(t, apiServer.Signal)()
	defer suspend(t, agentOn(t, node).Signal)()

	mustBeDropped(t, s.stranger, s.server.web())
	switchMode(t, node, "audit")
	if err := s.stranger.reaches(s.server, s.server.web()); err != nil {
		t.Error(err)
	}
	switchMode(t, node, "enforce")
	mustBeDropped(t, s.stranger, s.server.web())
}

func suspend(t *testing.T, signal func(os.Signal) error) (resume func()) {
	t.Helper()
	if err := signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	return func() {
		if err := signal(syscall.SIGCONT); err != nil {
			t.Error(err)
		}
	}
}

// switchMode runs the node's own binary as a shell on the node would, with no flag or variable.
func switchMode(t *testing.T, node, mode string) {
	t.Helper()
	kubelet, err := cluster.Process(node, "kubelet")
	if err != nil {
		t.Fatal(err)
	}
	// A Go program has threads, and so cannot enter a mount namespace itself.
	cmd := exec.CommandContext(t.Context(), "nsenter", "--target", strconv.Itoa(kubelet.Pid), "--mount", "--pid", "--net", hostAgent, "mode", mode)
	cmd.Env = []string{}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.HasPrefix(string(out), mode) {
		t.Fatalf("%s on %s: %v: %s", cmd, node, err, out)
	}
}
