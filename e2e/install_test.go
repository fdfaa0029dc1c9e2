//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

func TestUnpackedArchiveRunsTheDemo(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	// make test packs it beforehand, since the go command may be out of root's reach.
	packed := os.Getenv("JUNEAU_ARCHIVE")
	if packed == "" {
		packed = t.TempDir()
		tool(t, "go", "-C", "..", "run", "./tools/dist", "-version", "test", "-o", packed, bin)
	}
	name, dir := "juneau-top_test_linux_"+runtime.GOARCH, t.TempDir()
	tool(t, "tar", "-xzf", filepath.Join(packed, name+".tar.gz"), "-C", dir)
	demoFrom(t, l, filepath.Join(dir, name, "juneau-top"))
}

func TestMakeInstallRunsTheDemo(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	built, err := filepath.Abs(bin)
	check(t, err)
	prefix := filepath.Join(t.TempDir(), "with space")
	tool(t, "make", "-C", "..", "--assume-old=build", "install", "BIN="+built, "PREFIX="+prefix, "DESTDIR=")
	// The link is the longer way round to the agent beside the program.
	demoFrom(t, l, filepath.Join(prefix, "bin", "kubectl-juneau"))
}

func tool(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

// demoFrom runs a program's demo in an empty folder, with nothing in its environment.
func demoFrom(t *testing.T, l *testLab, program string) {
	t.Helper()
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, append(args, "--lab", l.Name())...)
		cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH="}
		return cmd
	}
	demo := awaitDemo(t, command("demo", "--headless"))

	r := run(t, command("trace", "pod", "shop/batch", "--to-pod", "shop/db", "--proto", "tcp", "--port", "5432", "--expect", "drop"))
	if r.status != 0 || !strings.Contains(r.stdout, "SecurityGroup db-sg") {
		t.Errorf("the trace ended with %+v, want a drop by db-sg", r)
	}
	r = run(t, command("version", "-o", "json"))
	builds := decode[struct {
		Version string
		Agents  []struct{ Version string }
	}](t, r.stdout)
	if len(builds) != 1 || len(builds[0].Agents) != 2 || builds[0].Agents[0].Version != builds[0].Version {
		t.Errorf("version ended with %+v, want two agents of the program's own", r)
	}

	check(t, demo.Process.Signal(syscall.SIGINT))
	check(t, demo.Wait())
}
