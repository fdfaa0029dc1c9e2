// Package tmux runs a program in a real terminal, types at it and reads its screen.
package tmux

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Terminal is the only pane of a tmux server of its own.
type Terminal struct{ dir string }

// Start runs a command in a terminal of that size, until Close. The last screen
// of a command that ends stays to be read.
func Start(width, height int, command ...string) (*Terminal, error) {
	dir, err := os.MkdirTemp("", "tmux")
	if err != nil {
		return nil, err
	}
	t := &Terminal{dir}
	_, err = t.run(slices.Concat([]string{
		"set", "-g", "status", "off", ";", "set", "-g", "remain-on-exit", "on", ";",
		"new-session", "-d", "-x", strconv.Itoa(width), "-y", strconv.Itoa(height),
		// Under CI, terminal libraries assume that there is no terminal.
		"env", "-u", "CI", "-u", "NO_COLOR", "-u", "COLORTERM", "TERM=screen-256color", "JUNEAU_THEME=dark",
	}, command)...)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return t, nil
}

// Close hangs up on the command.
func (t *Terminal) Close() error {
	_, err := t.run("kill-server")
	return errors.Join(err, os.RemoveAll(t.dir))
}

func (t *Terminal) run(args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(t.dir, "socket")}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("tmux %s: %w: %s", args[0], err, strings.TrimSpace(stderr.String()))
	}
	return string(out), nil
}

// Press sends keys by tmux's names, such as Enter and C-s, and anything else as text.
func (t *Terminal) Press(keys ...string) error {
	for _, key := range keys {
		if _, err := t.run("send-keys", "--", key); err != nil {
			return err
		}
	}
	return nil
}

// Resize changes the size of the terminal.
func (t *Terminal) Resize(width, height int) error {
	_, err := t.run("resize-window", "-x", strconv.Itoa(width), "-y", strconv.Itoa(height))
	return err
}

// Await waits for a screen with a line for each of want, in that order, and
// returns it with its colours. Runs of spaces count as one, and … in a want
// stands for any text.
func (t *Terminal) Await(ctx context.Context, want ...string) (string, error) {
	for {
		screen, err := t.run("capture-pane", "-p", "-e", "-N")
		if err != nil || Shows(screen, want...) {
			return screen, err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			// The last words of a command that ended may have scrolled away.
			screen, err := t.run("capture-pane", "-p", "-S", "-")
			return "", errors.Join(fmt.Errorf("wait for %q: %w; the screen is\n%s", want, ctx.Err(), screen), err)
		}
	}
}

// AwaitExit waits for the command to end.
func (t *Terminal) AwaitExit(ctx context.Context) error {
	err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		dead, err := t.run("display-message", "-p", "#{pane_dead}")
		return strings.TrimSpace(dead) == "1", err
	})
	if err != nil {
		return fmt.Errorf("wait for the command to end: %w", err)
	}
	return nil
}

// Shows reports whether Await would accept a screen.
func Shows(screen string, want ...string) bool {
	lines := strings.Split(ansi.Strip(screen), "\n")
	for _, w := range want {
		i := slices.IndexFunc(lines, func(line string) bool { return holds(line, w) })
		if i < 0 {
			return false
		}
		lines = lines[i+1:]
	}
	return true
}

func holds(line, want string) bool {
	line = strings.Join(strings.Fields(line), " ")
	for part := range strings.SplitSeq(want, "…") {
		var found bool
		if _, line, found = strings.Cut(line, part); !found {
			return false
		}
	}
	return true
}
