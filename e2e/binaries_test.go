//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// bin is the folder that holds juneau-top and juneau-node.
var bin = os.Getenv("JUNEAU_BIN")

func TestMain(m *testing.M) {
	if bin == "" {
		dir, err := build()
		defer os.RemoveAll(dir)
		if err != nil {
			os.RemoveAll(dir)
			fmt.Fprintln(os.Stderr, "build the binaries:", err)
			os.Exit(1)
		}
		bin = dir
	}
	m.Run()
}

func build() (dir string, err error) {
	if dir, err = os.MkdirTemp("", "juneau-e2e"); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-o", dir, "../cmd/...")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	return dir, cmd.Run()
}

// juneauTop returns a command that is killed when the test ends.
func juneauTop(t testing.TB, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), filepath.Join(bin, "juneau-top"), args...)
}

// result is how a command ended.
type result struct {
	stdout, stderr string
	status         int
}

func run(t testing.TB, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeed runs juneau-top, which must exit with 0, and returns its stdout.
func succeed(t testing.TB, args ...string) string {
	t.Helper()
	r := run(t, juneauTop(t, args...))
	if r.status != 0 {
		t.Fatalf("juneau-top %s: exit status %d\n%s%s", strings.Join(args, " "), r.status, r.stdout, r.stderr)
	}
	return r.stdout
}

// decode reads output of one JSON object per line.
func decode[T any](t testing.TB, output string) []T {
	t.Helper()
	var rows []T
	for line := range strings.Lines(output) {
		var row T
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatalf("decode %q: %v", line, err)
		}
		rows = append(rows, row)
	}
	return rows
}

// patience bounds the wait for something that must happen.
const patience = time.Minute

// eventually waits until a condition holds.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}
