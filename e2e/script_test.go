//go:build linux

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs testdata/script. Each script has a free lab name in $LAB, and
// these commands:
//
//	status N COMMAND...    like exec, but the exit status must be N
//	serve POD PORT         echo on a TCP port
//	[!] reach POD POD PORT connect and hear the echo, or see the SYN dropped
//	gone                   nothing is left of the lab
func TestScripts(t *testing.T) {
	scripts, err := filepath.Glob("testdata/script/*.txtar")
	check(t, err)
	if len(scripts) == 0 {
		t.Fatal("no scripts")
	}
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			l := reserveLab(t)
			testscript.RunT(inline{t}, testscript.Params{
				Files:               []string{script},
				RequireExplicitExec: true,
				Setup: func(env *testscript.Env) error {
					env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
					env.Setenv("BIN", bin)
					env.Setenv("LAB", l.Name())
					return nil
				},
				Cmds: l.scriptCommands(),
			})
		})
	}
}

// inline runs a script within the test itself, which owns the script's lab.
type inline struct{ *testing.T }

func (t inline) Run(_ string, f func(testscript.T)) { f(t) }
func (inline) Parallel()                            {}
func (inline) Verbose() bool                        { return testing.Verbose() }

func (l *testLab) scriptCommands() map[string]func(*testscript.TestScript, bool, []string) {
	number := func(ts *testscript.TestScript, word string) uint16 {
		n, err := strconv.ParseUint(word, 10, 16)
		ts.Check(err)
		return uint16(n)
	}
	return map[string]func(*testscript.TestScript, bool, []string){
		"status": func(ts *testscript.TestScript, _ bool, args []string) {
			got := 0
			err := ts.Exec(args[1], args[2:]...)
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				got, err = exit.ExitCode(), nil
			}
			ts.Check(err)
			if want := int(number(ts, args[0])); got != want {
				ts.Fatalf("exit status %d, want %d", got, want)
			}
		},
		"serve": func(ts *testscript.TestScript, _ bool, args []string) {
			l.serve(args[0], number(ts, args[1]))
		},
		"reach": func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				l.blocked(args[0], args[1], number(ts, args[2]))
				return
			}
			echoes(l.t, l.connect(args[0], args[1], number(ts, args[2])))
		},
		"gone": func(ts *testscript.TestScript, _ bool, _ []string) {
			if left := l.remains(); len(left) > 0 {
				ts.Fatalf("left behind: %s", strings.Join(left, "\n"))
			}
		},
	}
}
