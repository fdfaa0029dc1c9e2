package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	agentName = "juneau-node"
	// patience bounds every wait for an agent.
	patience = 2 * time.Minute
)

// agentCommand starts every agent of a lab.
type agentCommand struct {
	Path  string
	Flags []string
}

// locateAgent resolves path, or else looks beside this program and on PATH.
func locateAgent(path string) (string, error) {
	candidates := []string{path}
	if path == "" {
		candidates = []string{agentName}
		if self, err := os.Executable(); err == nil {
			candidates = []string{filepath.Join(filepath.Dir(self), agentName), agentName}
		}
	}
	for _, candidate := range candidates {
		if found, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(found)
		}
	}
	if path != "" {
		return "", fmt.Errorf("the agent %s is not an executable file", path)
	}
	return "", errors.New(agentName + " is neither beside this program nor on PATH: `make install` installs both")
}

// agent is a node's running juneau-node.
type agent struct {
	process
	node   string
	socket string
	log    string
}

// ensureAgent returns the node's agent, which it starts if need be. The caller
// closes the handle.
func (f folder) ensureAgent(command agentCommand, name string, n node) (*agent, error) {
	a := &agent{node: name, socket: f.socket(n.ID), log: f.log(n.ID)}
	var err error
	a.process, err = findAgent(a.log)
	if errors.Is(err, errNotRunning) {
		a.process, err = f.startAgent(command, name, n)
	}
	if err != nil {
		return nil, fmt.Errorf("start the agent of %s: %w", name, err)
	}
	return a, nil
}

func (f folder) startAgent(command agentCommand, name string, n node) (process, error) {
	if err := os.MkdirAll(f.pins(n.ID), 0o700); err != nil {
		return 0, err
	}
	if err := os.Remove(f.socket(n.ID)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	log, err := os.OpenFile(f.log(n.ID), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer log.Close()

	// A pipe or lock that this process inherited must not stay open in the agent.
	// Kernels that lack the call are too old for the programs, as the agent will say.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)

	args := []string{
		"run", "--manifests", f.manifests(), "--node", name, "--socket", f.socket(n.ID), "--pin-dir", f.pins(n.ID), "--audit-pod-labels",
	}
	cmd := exec.Command(command.Path, append(args, command.Flags...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	// Not a flag, which an agent of the first release would refuse.
	cmd.Env = append(os.Environ(), install.HistoryDirVariable+"="+f.history(n.ID))
	// A session of its own outlives this command and its terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := InNamespace(f.nodeNamespace(n), cmd.Start); err != nil {
		return 0, err
	}
	// Until Wait, the pid cannot be reused.
	p, err := openProcess(cmd.Process.Pid)
	go cmd.Wait() //nolint:errcheck // It only reaps, and ends with the agent. The log tells why that ended.
	return p, err
}

// killAgent ends the agent that writes to log, or returns errNotRunning.
func killAgent(log string) error {
	p, err := findAgent(log)
	if err != nil {
		return err
	}
	defer p.close()
	return p.kill()
}

// await waits until the agent enforces a revision on all of these Pods.
func (a *agent) await(ctx context.Context, revision string, pods map[policy.PodName]pod) error {
	conn, err := grpc.NewClient("unix://"+a.socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: pollInterval, Multiplier: 1, MaxDelay: pollInterval},
			MinConnectTimeout: patience,
		}))
	if err != nil {
		return err
	}
	defer conn.Close()
	client := nodev1.NewNodeClient(conn)

	errLate := errors.New("late")
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errLate)
	defer cancel()
	lacks := "it does not answer"
	err = poll(ctx, func() (bool, error) {
		if a.exited(0) {
			return false, fmt.Errorf("the agent of %s exited: %s", a.node, lastLine(a.log))
		}
		status, err := client.Status(ctx, &nodev1.StatusRequest{})
		if err != nil {
			return false, nil // It is still starting.
		}
		lacks = pending(status, revision, pods)
		return lacks == "", nil
	})
	if errors.Is(err, errLate) {
		return fmt.Errorf("the agent of %s is not ready after %s: %s; its log ends: %s", a.node, patience, lacks, lastLine(a.log))
	}
	return err
}

// pending says what an agent has yet to do, or returns "".
func pending(status *nodev1.StatusResponse, revision string, pods map[policy.PodName]pod) string {
	if status.GetRevision() != revision {
		return "it has not taken up the manifests"
	}
	hooked := map[policy.PodName]string{}
	for _, e := range status.GetEndpoints() {
		if e.GetId() != 0 {
			hooked[policy.PodName(e.GetPod())] = e.GetInterface()
		}
	}
	for name, p := range pods {
		// The link tells a Pod from the one it replaces.
		if hooked[name] != p.ID.String() {
			return fmt.Sprintf("Pod %s has no hooks", name)
		}
	}
	return ""
}

func lastLine(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	text := strings.TrimSpace(string(data))
	if text == "" {
		return "nothing was logged"
	}
	// A stack trace starts with its cause.
	if i := strings.LastIndex(text, "panic: "); i >= 0 {
		cause, _, _ := strings.Cut(text[i:], "\n")
		return cause
	}
	return text[strings.LastIndexByte(text, '\n')+1:]
}
