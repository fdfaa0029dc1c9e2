package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is an open network namespace of a Pod or a node. It is safe for
// concurrent use.
type Namespace struct {
	file *os.File
}

// OpenNamespace opens the network namespace at path, such as /proc/PID/ns/net.
func OpenNamespace(path string) (*Namespace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &Namespace{file}, nil
}

// Do calls f on the calling goroutine, inside the namespace. Sockets that f
// opens and processes that it starts stay there. Goroutines that it starts run
// outside, so dial addresses, never names.
func (n *Namespace) Do(f func() error) error {
	return visit(func() error { return setns(n.file) }, f)
}

// Close releases the handle. The namespace stays.
func (n *Namespace) Close() error { return n.file.Close() }

func setns(file *os.File) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := conn.Control(func(fd uintptr) { result = unix.Setns(int(fd), unix.CLONE_NEWNET) }); err != nil {
		return err
	}
	return os.NewSyscallError("setns", result)
}

// visit lets enter move this thread to another namespace, calls f, and returns.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := setns(home); err != nil {
			// Any goroutine could land on this thread, in the wrong network.
			panic(fmt.Sprintf("lab: leave network namespace: %v", err))
		}
	}()
	return f()
}

// InNamespace calls f inside the namespace mounted at path.
func InNamespace(path string, f func() error) error {
	ns, err := OpenNamespace(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	return ns.Do(f)
}

// createNamespace makes a namespace, keeps it alive with a mount at path, and
// calls setup inside it.
func createNamespace(path string, setup func() error) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	unshare := func() error { return privileged("create a network namespace", unix.Unshare(unix.CLONE_NEWNET)) }
	return visit(unshare, func() error {
		if err := unix.Mount(threadNamespace, path, "", unix.MS_BIND, ""); err != nil {
			return privileged("mount a network namespace", err)
		}
		return setup()
	})
}

// removeMount unmounts path, if it is a mount point, and deletes it.
func removeMount(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	// Without the right to unmount there was none to mount, and removal shows it.
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EPERM) {
		return &fs.PathError{Op: "unmount", Path: path, Err: err}
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// privileged names the failed step, and what a refused one lacks.
func privileged(step string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s: %w: the lab needs CAP_SYS_ADMIN and CAP_NET_ADMIN; in a container, use --privileged", step, err)
	}
	return fmt.Errorf("%s: %w", step, err)
}
