//go:build linux

package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/node/internal/attach"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
	"github.com/juneau-top/juneau-top/node/internal/kubelet"
	"github.com/juneau-top/juneau-top/node/internal/store"
)

// lockPins creates the folder of pins, and keeps other agents out of it until
// unlock is called or the process ends.
func lockPins(dir string) (unlock func(), err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("juneau-node needs root, to load BPF programs and attach them: run it with sudo")
	}
	existing := dir
	var fs unix.Statfs_t
	for errors.Is(unix.Statfs(existing, &fs), unix.ENOENT) {
		existing = filepath.Dir(existing)
	}
	if uint32(fs.Type) != unix.BPF_FS_MAGIC {
		return nil, fmt.Errorf("%s is not on a BPF file system: run mount -t bpf bpf /sys/fs/bpf, or name another --pin-dir", dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		return nil, fmt.Errorf("an agent is running with its pins in %s: stop it first: %w", dir, err)
	}
	return func() { f.Close() }, nil
}

// Uninstall detaches the hooks, and deletes the tunnel, the routes for probes and the maps of every layout
// in pinDir. Chained Pods go on without policy. It fails while an agent runs.
func Uninstall(pinDir string) error {
	unlock, err := lockPins(pinDir)
	if err != nil {
		return err
	}
	defer unlock()

	// The tunnel first: without its hook it would hand packets to the kernel.
	return errors.Join(attach.RemoveTunnel(), kubelet.RemoveRoutes(), removePins(pinDir))
}

// RemoveHistory deletes the history in dir, and nothing else that is there. No agent may be using it.
// An empty dir names no history.
func RemoveHistory(dir string) error {
	if dir == "" {
		return nil
	}
	return store.Remove(dir)
}

// removePins detaches the hooks and deletes their maps. The caller holds the lock.
func removePins(pinDir string) error {
	if err := errors.Join(attach.DetachAll(pinDir), bpf.Unpin(pinDir)); err != nil {
		return err
	}
	// The folder may be shared, or the file system's root, and then it stays.
	_ = os.Remove(pinDir)
	return nil
}

// Mode says whether a node lets pass what policy denies, and why.
type Mode struct {
	// BreakGlass is when the function of that name put the node into audit mode, or zero.
	BreakGlass time.Time
	// Audit is set by Config.Audit, Config.Observe or the label on the Node.
	Audit bool
	// Observe is set while the programs are those of Config.Observe.
	Observe bool
}

// ReadMode returns the mode in the maps pinned in pinDir.
func ReadMode(pinDir string) (mode Mode, err error) {
	if mode.BreakGlass, err = epoch.PinnedBreakGlass(pinDir); err != nil {
		return mode, err
	}
	config, err := epoch.PinnedConfig(pinDir)
	mode.Audit, mode.Observe = config.Audit != 0, config.Observe != 0
	return mode, err
}

// BreakGlass puts the node in audit mode at once, or with false takes that back.
// It needs no agent, and lasts as long as the maps pinned in pinDir.
func BreakGlass(pinDir string, broken bool) error { return epoch.SwitchMode(pinDir, broken) }
