//go:build linux

package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/testenv/tmux"
)

// console is juneau-top in a terminal of 80×24.
type console struct {
	terminal *tmux.Terminal
	t        testing.TB
}

func (l *testLab) openConsole(args ...string) console {
	l.t.Helper()
	return openConsole(l.t, append([]string{"--lab", l.Name()}, args...)...)
}

func openConsole(t testing.TB, args ...string) console {
	t.Helper()
	if _, err := exec.LookPath("tmux"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs tmux")
	}
	terminal, err := tmux.Start(80, 24, append([]string{filepath.Join(bin, "juneau-top")}, args...)...)
	check(t, err)
	t.Cleanup(func() { check(t, terminal.Close()) })
	return console{terminal, t}
}

func (c console) press(keys ...string) {
	c.t.Helper()
	check(c.t, c.terminal.Press(keys...))
}

// sees waits for lines as tmux.Terminal.Await does.
func (c console) sees(want ...string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	_, err := c.terminal.Await(ctx, want...)
	check(c.t, err)
}

// shop returns the demo's manifests.
func shop(t *testing.T) string {
	t.Helper()
	manifests, err := os.ReadFile("../internal/lab/demo/shop.yaml")
	check(t, err)
	return string(manifests)
}

func TestConsoleMarksAKilledAgentStaleAndResumesItsTrace(t *testing.T) {
	t.Parallel()
	l := startLab(t, shop(t))
	c := l.openConsole("trace", "pod", "shop/batch", "--to-pod", "shop/db", "--proto", "tcp", "--port", "5432", "--ui")
	c.sees("2/2 nodes…● live", "dropped…probe")
	check(t, c.terminal.Resize(80, 50))
	// No key is pressed from here on.
	traced := func(want string) {
		t.Helper()
		eventually(t, want, func() bool {
			l.blocked("shop/batch", "shop/db", 5432)
			screen, err := c.terminal.Await(t.Context())
			check(t, err)
			return tmux.Shows(screen, want)
		})
	}
	traced("✓ acl pass db-acl 100")

	l.top("lab", "agent", "kill", "worker-2")
	c.sees("1/2 nodes…○ stale", "worker-2 is stale")

	l.top("lab", "agent", "start", "worker-2")
	c.sees("2/2 nodes…● live")
	// Only the new agent can tell of this rule.
	l.apply(strings.Replace(shop(t), "priority: 100", "priority: 110", 1))
	traced("✓ acl pass db-acl 110")
}

func TestThreeKeysLeadFromAnEarlierDropToItsObject(t *testing.T) {
	t.Parallel()
	l := startLab(t, shop(t))
	l.blocked("shop/batch", "shop/db", 5432)
	// The cursor starts on the newest row, which is not the drop.
	l.serve("shop/api", 8080)
	l.connect("shop/web", "shop/api", 8080)

	c := l.openConsole()
	c.sees("2/2 nodes")
	c.press("2")
	c.sees("shop/web", "✗ drop…shop/batch")
	c.press("d", "Enter")
	c.sees("SecurityGroup db-sg no rule matches. Closest is rule 0", "Only the API may query", "but shop/batch has batch-sg")
}

func TestCtrlZSuspendsTheConsoleAndFgRestoresIt(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("tmux"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs tmux")
	}
	agent := (&clienttest.Agent{Name: "worker-1"}).Start(t)
	terminal, err := tmux.Start(80, 24, "HISTFILE=", "bash", "--norc", "-i")
	check(t, err)
	t.Cleanup(func() { check(t, terminal.Close()) })
	c := console{terminal, t}
	c.press(filepath.Join(bin, "juneau-top")+" -n shop --addr "+agent.Socket, "Enter")
	c.sees("[shop] 1/1 nodes…● live")
	c.press("C-z")
	c.sees("Stopped")
	c.press("echo shell-$((6*7))", "Enter")
	c.sees("shell-42")
	c.press("fg", "Enter")
	c.sees("[shop] 1/1 nodes…● live")
	c.press("2")
	c.sees("[2 Events]")
	c.press("q")
	c.sees("shell-42")
}
