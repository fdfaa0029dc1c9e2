package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

const pollInterval = 10 * time.Millisecond

// poll calls done until it reports true or fails, and at least once.
func poll(ctx context.Context, done func() (bool, error)) error {
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) { return done() })
	if err != nil && errors.Is(err, ctx.Err()) {
		return context.Cause(ctx)
	}
	return err
}

// tryLock reports whether it got the file's lock, which lasts until the file is
// closed or the process dies.
func tryLock(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

// lock waits for its turn at the lab. The lock is on the folder itself, so that
// no lock file outlives a lab.
func (f folder) lock(ctx context.Context) (*os.File, error) {
	for {
		dir, err := os.Open(string(f))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, notFound(f.name())
		}
		if err != nil {
			return nil, err
		}
		if err := poll(ctx, func() (bool, error) { return tryLock(dir) }); err != nil {
			dir.Close()
			return nil, fmt.Errorf("wait for another command on lab %s: %w", f.name(), err)
		}
		if sameFile(dir, string(f)) {
			return dir, nil
		}
		// The command before us removed the folder.
		dir.Close()
	}
}

func sameFile(file *os.File, path string) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	current, err := os.Stat(path)
	return err == nil && os.SameFile(opened, current)
}

// ownerFile exists in a temporary lab, and is locked while its process lives.
func (f folder) ownerFile() string { return f.path("owner") }

func (f folder) own() (*os.File, error) {
	file, err := os.OpenFile(f.ownerFile(), os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// Others try this lock only under the folder's, which the caller holds.
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		file.Close()
		return nil, os.NewSyscallError("flock", err)
	}
	return file, nil
}

// abandoned reports whether the lab was never finished, or was temporary and has
// lost its process. The caller holds the folder's lock.
func (f folder) abandoned() bool {
	if _, err := os.Stat(f.stateFile()); errors.Is(err, fs.ErrNotExist) {
		return true
	}
	owner, err := os.Open(f.ownerFile())
	if err != nil {
		return false
	}
	defer owner.Close()
	free, _ := tryLock(owner) // In doubt, the lab stays.
	return free
}
