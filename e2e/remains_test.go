//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// folder is where docs/guides/lab.md says that a lab lives.
func (l *testLab) folder() string { return filepath.Join("/run/juneau-top/labs", l.Name()) }

// remains describes all that the machine holds of the lab.
func (l *testLab) remains() []string {
	l.t.Helper()
	var left []string
	if _, err := os.Stat(l.folder()); err == nil {
		left = append(left, "folder "+l.folder())
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	check(l.t, err)
	for mount := range strings.Lines(string(mounts)) {
		if strings.Contains(mount, l.folder()+"/") {
			left = append(left, "mount "+mount)
		}
	}
	for _, args := range l.processes() {
		left = append(left, "process "+strings.Join(args, " "))
	}
	return left
}

// processes returns the arguments of the lab's agents and commands, by pid.
func (l *testLab) processes() map[int][]string {
	l.t.Helper()
	files, err := filepath.Glob("/proc/[0-9]*/cmdline")
	check(l.t, err)
	found := map[int][]string{}
	for _, file := range files {
		cmdline, _ := os.ReadFile(file) // It may have ended.
		args := strings.Split(string(cmdline), "\x00")
		if slices.Contains(args, l.Name()) || slices.Contains(args, filepath.Join(l.folder(), "manifests")) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			check(l.t, err)
			found[pid] = args
		}
	}
	return found
}
