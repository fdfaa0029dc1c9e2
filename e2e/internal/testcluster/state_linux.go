package testcluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	folderPattern = "juneau-cluster-*"
	stateFile     = "state.json"
	stateVersion  = 1
)

// state is what another process needs to use a cluster, or to clear its remains.
type state struct {
	Version  int
	Programs map[string]string
	// Cgroups are the cluster's own, one in each hierarchy. Each host has a child there.
	Cgroups []string
	// PIDs are those of each host's first process.
	PIDs map[string]int
	// Gateway is the address on loopback that leads to the API server.
	Gateway string
}

// Open joins the cluster that another process keeps in dir.
func Open(dir string) (*Cluster, error) {
	s, err := readState(dir)
	if err != nil {
		return nil, fmt.Errorf("no cluster in %s: %w", dir, err)
	}
	if lock, err := lockFolder(dir); err == nil {
		lock.Close()
		return nil, fmt.Errorf("the cluster in %s has ended", dir)
	}
	return &Cluster{dir: dir, state: s}, nil
}

// claim makes the cluster's folder. Its lock tells others that the cluster lives.
func (c *Cluster) claim() (err error) {
	prune()
	if c.dir, err = os.MkdirTemp("", folderPattern); err != nil {
		return err
	}
	if c.lock, err = lockFolder(c.dir); err != nil {
		return errors.Join(err, os.Remove(c.dir))
	}
	own, err := ownCgroups()
	if err != nil {
		return err
	}
	for _, group := range own {
		// Below our own, so that the limits on this process bind the cluster too.
		c.state.Cgroups = append(c.state.Cgroups, filepath.Join(group.mountPoint(), group.path, filepath.Base(c.dir)))
	}
	c.state.PIDs = map[string]int{}
	return c.save()
}

func (c *Cluster) save() error {
	content, err := json.Marshal(c.state)
	if err != nil {
		return err
	}
	return os.WriteFile(c.path(stateFile), content, 0o600)
}

func readState(dir string) (s state, err error) {
	content, err := os.ReadFile(filepath.Join(dir, stateFile))
	if err != nil {
		return s, err
	}
	if err = json.Unmarshal(content, &s); err == nil && s.Version != stateVersion {
		err = fmt.Errorf("%s has version %d, not %d", stateFile, s.Version, stateVersion)
	}
	return s, err
}

func lockFolder(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		return nil, os.NewSyscallError("flock", err)
	}
	return file, nil
}

// prune clears the folders and empty cgroups of clusters whose starter was killed.
func prune() {
	dirs, _ := filepath.Glob(filepath.Join(os.TempDir(), folderPattern))
	for _, dir := range dirs {
		var info unix.Stat_t
		if unix.Lstat(dir, &info) != nil || info.Uid != 0 {
			continue // Anyone can write a state file in the temporary folder.
		}
		s, err := readState(dir)
		if err != nil {
			continue
		}
		if lock, err := lockFolder(dir); err == nil {
			_ = remove(dir, s) // The next start tries again.
			lock.Close()
		}
	}
}

func remove(dir string, s state) error {
	for _, group := range s.Cgroups {
		if err := removeCgroup(group); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir)
}
