package testcluster

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// hostArg0 is the name under which this program runs as a host.
const hostArg0 = "juneau-cluster-host"

// hostPATH is the PATH inside a host.
const hostPATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// hostSpec is the first thing that a host reads from its stdin. Command lines follow.
type hostSpec struct {
	Name string
	// Logs becomes its /var/log.
	Logs string
	// Files are written, and Links made, where only this host sees them.
	Files, Links map[string]string
	BPFFS        bool
}

// host is the starter's handle on a host's first process.
type host struct {
	process *os.Process
	orders  *json.Encoder
	done    chan struct{}
}

func (c *Cluster) startHost(spec hostSpec) error {
	spec.Logs = c.path(spec.Name)
	if err := os.Mkdir(spec.Logs, 0o755); err != nil {
		return err
	}
	log, err := os.Create(c.path(spec.Name, "host.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{hostArg0}, Env: []string{"PATH=" + hostPATH}, Dir: "/",
		Stdout: log, Stderr: log,
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:     true,
			Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		},
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make the namespaces of %s, which takes CAP_SYS_ADMIN: %w", spec.Name, err)
	}
	h := &host{cmd.Process, json.NewEncoder(stdin), make(chan struct{})}
	go func() {
		defer close(h.done)
		_ = cmd.Wait() // Its log says why.
	}()
	c.hosts[spec.Name], c.state.PIDs[spec.Name] = h, cmd.Process.Pid
	for _, parent := range c.state.Cgroups {
		if err := joinCgroup(parent, spec.Name, cmd.Process.Pid); err != nil {
			return err
		}
	}
	return h.orders.Encode(spec)
}

// startDaemon runs a program on a host. The host ends if the program does.
func (c *Cluster) startDaemon(host, program string, args ...string) error {
	if err := c.hosts[host].orders.Encode(append([]string{c.state.Programs[program]}, args...)); err != nil {
		return fmt.Errorf("start %s on %s: %w", program, host, err)
	}
	return nil
}

func (h *host) ended() bool {
	select {
	case <-h.done:
		return true
	default:
		return false
	}
}

// stop kills PID 1, and with it the host's processes, mounts and network.
func (h *host) stop() {
	_ = h.process.Kill() // It may have ended already.
	<-h.done
}
