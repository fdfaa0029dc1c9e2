package testcluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// RunIfHost turns this process into a host and never returns, if Start ran it
// as one. A program that calls Start calls it first.
func RunIfHost() {
	if os.Args[0] != hostArg0 {
		return
	}
	if err := runHost(); !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// runHost is PID 1: it starts daemons, and reaps whatever ends.
func runHost() error {
	// Only this thread enters the cgroup namespace, so it starts every daemon.
	runtime.LockOSThread()
	orders := json.NewDecoder(os.Stdin)
	var spec hostSpec
	if err := orders.Decode(&spec); err != nil {
		return err
	}
	if err := spec.furnish(); err != nil {
		return err
	}

	commands, failed, exits := make(chan []string), make(chan error), make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for {
			var command []string
			if err := orders.Decode(&command); err != nil {
				failed <- err
				return
			}
			commands <- command
		}
	}()
	daemons := map[int]string{}
	for {
		select {
		case err := <-failed:
			return err
		case command := <-commands:
			pid, err := spawn(command)
			if err != nil {
				return err
			}
			daemons[pid] = command[0]
		case <-exits:
			if err := reap(daemons); err != nil {
				return err
			}
		}
	}
}

func spawn(command []string) (pid int, err error) {
	log, err := os.Create("/var/log/" + filepath.Base(command[0]) + ".log")
	if err != nil {
		return 0, err
	}
	defer log.Close()
	process, err := os.StartProcess(command[0], command, &os.ProcAttr{Files: []*os.File{nil, log, log}})
	if err != nil {
		return 0, err
	}
	pid = process.Pid
	return pid, process.Release()
}

func reap(daemons map[int]string) error {
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return nil
		}
		if name, ok := daemons[pid]; ok {
			return fmt.Errorf("%s ended with status %d", name, status.ExitStatus())
		}
	}
}

// furnish gives the host a private copy of all that Kubernetes writes to.
func (s hostSpec) furnish() error {
	groups, err := ownCgroups()
	if err != nil {
		return err
	}
	steps := []func() error{
		// First, or the mounts below would show on the machine.
		func() error { return remount("", "/", unix.MS_REC|unix.MS_PRIVATE) },
		func() error { return os.NewSyscallError("unshare cgroups", unix.Unshare(unix.CLONE_NEWCGROUP)) },
		func() error { return unix.Sethostname([]byte(s.Name)) },
		func() error { return mount("proc", "/proc", "") },
		func() error { return remount(s.Logs, "/var/log", unix.MS_BIND) },
		func() error { return mount("tmpfs", "/run", "mode=755") },
		func() error { return mount("tmpfs", "/var/lib", "mode=755") },
		func() error { return overlay("/etc") },
		func() error { return overlay("/opt") },
		func() error { return mountSys(groups, s.BPFFS) },
		maskSysctls,
		s.writeFiles,
		// For volumes with mount propagation.
		func() error { return remount("", "/", unix.MS_REC|unix.MS_SHARED) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (s hostSpec) writeFiles() error {
	// What is there may be a link to a file of the machine.
	makeRoom := func(path string) error {
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path))
	}
	errs := []error{os.RemoveAll(cniConfDir)}
	for path, content := range s.Files {
		errs = append(errs, makeRoom(path), os.WriteFile(path, []byte(content), 0o644))
	}
	for path, target := range s.Links {
		if path != target {
			errs = append(errs, makeRoom(path), os.Symlink(target, path))
		}
	}
	return errors.Join(errs...)
}

func mountSys(groups []cgroup, bpffs bool) error {
	// The kubelet reads the table of mounts, where a covered one would still show.
	err := errors.Join(unix.Unmount("/sys", unix.MNT_DETACH), mount("sysfs", "/sys", ""), mount("tmpfs", cgroupRoot, "mode=755"))
	for _, group := range groups {
		err = errors.Join(err, group.mount())
	}
	if bpffs {
		err = errors.Join(err, mount("bpf", "/sys/fs/bpf", ""))
	}
	return err
}

// maskSysctls shows the kubelet the values that it would otherwise set for the whole machine.
func maskSysctls() error {
	for name, value := range map[string]string{
		"vm.overcommit_memory": "1", "vm.panic_on_oom": "0", "kernel.panic": "10", "kernel.panic_on_oops": "1",
		"kernel.keys.root_maxkeys": "1000000", "kernel.keys.root_maxbytes": "25000000",
	} {
		if err := os.WriteFile("/run/"+name, []byte(value+"\n"), 0o644); err != nil {
			return err
		}
		if err := remount("/run/"+name, "/proc/sys/"+strings.ReplaceAll(name, ".", "/"), unix.MS_BIND); err != nil {
			return err
		}
	}
	return nil
}

// overlay keeps the changes to a folder in memory.
func overlay(dir string) error {
	upper, work := "/run/upper"+dir, "/run/work"+dir
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	return mount("overlay", dir, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work))
}

func mount(kind, target, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return os.NewSyscallError("mount "+kind+" on "+target, unix.Mount(kind, target, kind, 0, options))
}

func remount(source, target string, flags uintptr) error {
	return os.NewSyscallError("mount "+target, unix.Mount(source, target, "", flags, ""))
}
