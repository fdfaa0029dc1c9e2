//go:build linux

package compat

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/juneau-top/juneau-top"

var freeze = flag.Bool("freeze", false, "write testdata from this tree; see make freeze")

// surface is a set of facts that users rely on, one a line.
type surface []string

func (s *surface) add(format string, args ...any) { *s = append(*s, fmt.Sprintf(format, args...)) }

// succeeded holds the released facts that were changed on purpose, with what stands in their place.
var succeeded = map[string]string{
	// The table now grows with the node's memory, and is never smaller than it was.
	"juneau-node run --conntrack-entries takes uint32, default 262144": "juneau-node run --conntrack-entries takes uint32, default none",
}

// keeps fails the test for each line of a file in testdata that s lacks.
func (s surface) keeps(t *testing.T, name string) {
	t.Helper()
	slices.Sort(s)
	path := filepath.Join("testdata", name)
	if *freeze {
		write(t, path, strings.Join(slices.Compact(s), "\n")+"\n")
		return
	}
	for line := range strings.SplitSeq(strings.TrimSuffix(read(t, path), "\n"), "\n") {
		if at, found := slices.BinarySearch(s, cmp.Or(succeeded[line], line)); !found {
			t.Errorf("released, and now gone or changed:\n%s\nthe closest today:\n%s",
				line, strings.Join(s[max(at-1, 0):min(at+1, len(s))], "\n"))
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

// need skips a test that lacks something, or fails it when CI is set.
func need(t *testing.T, have bool, what string) {
	t.Helper()
	switch {
	case have:
	case *freeze || os.Getenv("CI") != "":
		t.Fatal("this test needs", what)
	default:
		t.Skip("this test needs", what)
	}
}

// program returns a command that runs one of this tree's programs.
func program(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	bin := os.Getenv("JUNEAU_BIN")
	need(t, bin != "", "the built programs: run make test")
	return exec.Command(filepath.Join(bin, name), args...)
}

// output runs a command that must succeed, and returns its stdout.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}
