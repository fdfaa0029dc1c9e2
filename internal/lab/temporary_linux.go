package lab

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Close removes a temporary lab, if this handle made it and it is still there.
// Any other lab stays up.
func (l *Lab) Close() error {
	if l.owner == nil {
		return nil
	}
	defer l.owner.Close()
	lock, err := l.folder.lock(context.Background())
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	if !sameFile(l.owner, l.folder.ownerFile()) {
		return nil
	}
	return l.folder.destroy()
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
	return l.folder.reclaim(ctx)
}

// reclaim removes the lab if it is abandoned.
func (f folder) reclaim(ctx context.Context) error {
	lock, err := f.lock(ctx)
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	if !f.abandoned() {
		return nil
	}
	return f.destroy()
}

// reclaimTemporary removes the temporary labs whose process has died. It skips
// those in use, and leaves errors to the next command that names that lab.
func reclaimTemporary() {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		f, err := folderOf(entry.Name())
		if err != nil {
			continue
		}
		if _, err := os.Stat(f.ownerFile()); err == nil {
			_ = f.reclaim(noWait)
		}
	}
}
