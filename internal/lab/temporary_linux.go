package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Close removes a temporary lab, if this handle made it and it is still there.
// Any other lab stays up.
func (l *Lab) Close() error {
	if l.owner == nil {
		return nil
	}
	defer l.owner.Close()
	return l.folder.destroyIf(context.Background(), func() bool { return sameFile(l.owner, l.folder.ownerFile()) })
}

// Watch waits for the end of this process's parent, whose pid is given, and then
// removes the lab if the parent left it behind. A process cannot clean up after
// its own SIGKILL, so one that makes a temporary lab first starts a child that
// calls Watch.
func Watch(ctx context.Context, name string, parent int) error {
	l, err := Open(name)
	if err != nil {
		return err
	}
	p, err := openProcess(parent)
	if err == nil {
		defer p.close()
		// An orphan has a new parent, and the pid may be a stranger's by now.
		if os.Getppid() == parent {
			err = poll(ctx, func() (bool, error) { return p.exited(watchInterval), nil })
		}
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	return l.folder.destroyIf(ctx, l.folder.abandoned)
}

// destroyIf removes the lab if it exists and meets a condition, which is tested under its lock.
func (f folder) destroyIf(ctx context.Context, condition func() bool) error {
	lock, err := f.lock(ctx)
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	if !condition() {
		return nil
	}
	return f.destroy()
}

// reclaimTemporary removes the temporary labs whose process has died. It skips
// those in use, and leaves errors to the next command that names that lab.
func reclaimTemporary() {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	for _, name := range Names() {
		f := folder(filepath.Join(root, name))
		if _, err := os.Stat(f.ownerFile()); err == nil {
			_ = f.destroyIf(noWait, f.abandoned)
		}
	}
}
