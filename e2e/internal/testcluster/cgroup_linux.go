package testcluster

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/lab"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a line of /proc/PID/cgroup.
type cgroup struct {
	// controllers is empty for the hierarchy of version 2.
	controllers string
	path        string
}

func (g cgroup) mountPoint() string {
	return filepath.Join(cgroupRoot, cmp.Or(strings.TrimPrefix(g.controllers, "name="), "unified"))
}

// mount shows the hierarchy from the root of this thread's cgroup namespace.
func (g cgroup) mount() error {
	switch {
	case g.controllers == "":
		return mount("cgroup2", g.mountPoint(), "")
	case strings.HasPrefix(g.controllers, "name="):
		return mount("cgroup", g.mountPoint(), "none,"+g.controllers)
	}
	return mount("cgroup", g.mountPoint(), g.controllers)
}

// ownCgroups returns this process's cgroup in each mounted hierarchy.
func ownCgroups() ([]cgroup, error) {
	content, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var groups []cgroup
	for line := range strings.Lines(string(content)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			group := cgroup{fields[1], fields[2]}
			if _, err := os.Stat(group.mountPoint()); err == nil {
				groups = append(groups, group)
			}
		}
	}
	if !slices.ContainsFunc(groups, func(g cgroup) bool { return g.controllers == "memory" }) {
		return nil, errors.New("the cluster needs cgroup v1 under " + cgroupRoot +
			": boot with systemd.unified_cgroup_hierarchy=0, or use a virtual machine that does")
	}
	return groups, nil
}

// joinCgroup moves a process to a child of parent, and makes both if need be.
func joinCgroup(parent, child string, pid int) error {
	for _, dir := range []string{parent, filepath.Join(parent, child)} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		// A new cpuset is empty, and takes no process.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if inherited, err := os.ReadFile(filepath.Join(dir, "..", name)); err == nil {
				if err := os.WriteFile(filepath.Join(dir, name), inherited, 0); err != nil {
					return err
				}
			}
		}
	}
	return os.WriteFile(filepath.Join(parent, child, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

// cgroupsBelow lists a cgroup and its descendants, parents first. They come and
// go meanwhile, so one that cannot be read is left out.
func cgroupsBelow(root string) []string {
	var dirs []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// removeCgroup waits for the kernel to let go of processes that have ended.
func removeCgroup(root string) error {
	deadline := time.Now().Add(20 * time.Second)
	for _, dir := range slices.Backward(cgroupsBelow(root)) {
		err := unix.Rmdir(dir)
		for errors.Is(err, unix.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(20 * time.Millisecond)
			err = unix.Rmdir(dir)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// Process finds a process of a host by its command line's start, such as
// "juneau-node run", where the program has no folder.
func (c *Cluster) Process(host, command string) (*os.Process, error) {
	for _, pid := range c.pids(host, "") {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // It may have ended.
		args := strings.Split(string(line), "\x00")
		args[0] = filepath.Base(args[0])
		if strings.HasPrefix(strings.Join(args, " "), command+" ") {
			return os.FindProcess(pid)
		}
	}
	return nil, fmt.Errorf("%s does not run on %s", command, host)
}

// PodNetwork opens the network namespace of a running Pod.
func (c *Cluster) PodNetwork(node, uid string) (*lab.Namespace, error) {
	for _, pid := range c.pids(node, "/pod"+uid) {
		if ns, err := lab.OpenNamespace(networkOf(pid)); err == nil {
			return ns, nil
		}
	}
	return nil, fmt.Errorf("no process of Pod %s runs on %s", uid, node)
}

// pids lists a host's processes whose cgroup has part in its path.
func (c *Cluster) pids(host, part string) []int {
	var pids []int
	for _, root := range c.state.Cgroups {
		if !strings.HasPrefix(root, cgroup{controllers: "memory"}.mountPoint()) {
			continue
		}
		for _, dir := range cgroupsBelow(filepath.Join(root, host)) {
			if !strings.Contains(dir, part) {
				continue
			}
			list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // It may be gone.
			for field := range strings.FieldsSeq(string(list)) {
				if pid, err := strconv.Atoi(field); err == nil {
					pids = append(pids, pid)
				}
			}
		}
	}
	return pids
}
