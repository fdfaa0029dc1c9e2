package testcluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// DaemonLogs returns the end of the log of every daemon.
func (c *Cluster) DaemonLogs() string { return c.tails(8, "*", "*.log") }

// PodLogs returns the end of the log of every container in a namespace. It
// works without the API server.
func (c *Cluster) PodLogs(namespace string) string {
	return c.tails(30, "*", "pods", namespace+"_*", "*", "*.log")
}

func (c *Cluster) tails(count int, pattern ...string) string {
	var out strings.Builder
	paths, _ := filepath.Glob(c.path(pattern...))
	for _, path := range paths {
		content, _ := os.ReadFile(path) // The kubelet removes those of a deleted Pod.
		if len(content) == 0 {
			continue
		}
		fmt.Fprintf(&out, "==> %s\n", strings.TrimPrefix(path, c.dir+"/"))
		lines := strings.Split(strings.TrimSpace(string(content)), "\n")
		for _, line := range lines[max(0, len(lines)-count):] {
			fmt.Fprintf(&out, "%.400s\n", line)
		}
	}
	return out.String()
}
