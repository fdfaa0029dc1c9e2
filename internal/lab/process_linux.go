package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// process is a pidfd. Unlike a pid, it never comes to mean another process.
type process int

func openProcess(pid int) (process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	return process(fd), os.NewSyscallError("pidfd_open", err)
}

func (p process) close() { unix.Close(int(p)) }

// watchInterval is how long a watch of a process leaves its context unchecked.
const watchInterval = time.Second

// exited reports whether the process ends within the timeout.
func (p process) exited(timeout time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(p), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// kill sends SIGKILL and waits for the end.
func (p process) kill() error {
	if err := unix.PidfdSendSignal(int(p), unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return os.NewSyscallError("pidfd_send_signal", err)
	}
	if !p.exited(patience) {
		return fmt.Errorf("still running %s after SIGKILL", patience)
	}
	return nil
}

var errNotRunning = errors.New("not running")

// findAgent returns the agent that was started with this log: the session leader
// whose stderr is that very file. A pid file could lie after a pid is reused, and
// would miss an agent whose starter died before writing it.
func findAgent(log string) (process, error) {
	want, err := os.Stat(log)
	if err != nil {
		return 0, errNotRunning
	}
	isAgent := func(pid int) bool {
		if session, err := unix.Getsid(pid); err != nil || session != pid {
			return false
		}
		stderr := fmt.Sprintf("/proc/%d/fd/2", pid)
		// The name goes first, since stat may hang on a stranger's file system.
		if target, err := os.Readlink(stderr); err != nil || filepath.Base(target) != filepath.Base(log) {
			return false
		}
		got, err := os.Stat(stderr)
		return err == nil && os.SameFile(got, want)
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return 0, err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !isAgent(pid) {
			continue
		}
		p, err := openProcess(pid)
		if errors.Is(err, unix.ESRCH) {
			continue
		}
		if err != nil {
			return 0, err
		}
		// Only a check after the open shows that the pidfd is the agent's.
		if isAgent(pid) {
			return p, nil
		}
		p.close()
	}
	return 0, errNotRunning
}
