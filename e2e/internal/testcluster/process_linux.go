package testcluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/juneau-top/juneau-top/internal/lab"
)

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
		if ns, err := networkOf(pid); err == nil {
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
