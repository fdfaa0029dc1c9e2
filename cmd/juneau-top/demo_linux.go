package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/lab/demo"
)

const watchdogFlag = "watchdog-of"

func newDemoCommand(t *target) *cobra.Command {
	var headless bool
	var watched int
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a small shop's traffic in the console",
		Long: `Build a lab with a small shop on two nodes, send real traffic through it, and open
the console. The lab is removed on exit. Meanwhile, other commands reach it with
--lab demo. Without root, a recording of the demo plays instead.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			t.lab = cmp.Or(t.lab, demo.DefaultLab)
			if err := t.wholeLab(); err != nil {
				return err
			}
			if headless && t.namespace+t.selector != "" {
				return usagef("-n and -l narrow the console, and --headless opens none")
			}
			if watched != 0 {
				return lab.Watch(cmd.Context(), t.lab, watched)
			}
			if os.Geteuid() != 0 && !headless && needTerminal() == nil {
				return playDemo(cmd, t, "a live one needs root")
			}
			return runDemo(cmd, t, headless)
		},
	}
	cmd.Flags().BoolVar(&headless, "headless", false, "run without the console, until interrupted")
	cmd.Flags().IntVar(&watched, watchdogFlag, 0, "clean up after the demo with this pid")
	cmd.Flag(watchdogFlag).Hidden = true
	return cmd
}

func runDemo(cmd *cobra.Command, t *target, headless bool) error {
	if _, err := lab.Open(t.lab); err != nil {
		return err
	}
	if !headless && needTerminal() != nil {
		return errors.New("the console needs a terminal: pass --headless to run the demo without it")
	}
	dismiss, err := startWatchdog(t.lab)
	if err != nil {
		return err
	}
	defer dismiss()

	notice(cmd, "building lab %s", t.lab)
	return demo.Run(cmd.Context(), t.lab, func(ctx context.Context) error {
		if headless {
			notice(cmd, "the demo is running: watch it with 'juneau-top --lab %s', and end it with Ctrl-C", t.lab)
			<-ctx.Done()
			return nil
		}
		return runConsole(ctx, &past{target: t})
	})
}

// startWatchdog starts a process that removes the lab if this one is killed.
func startWatchdog(name string) (dismiss func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	watchdog := exec.Command(self, "demo", "--lab", name, "--"+watchdogFlag, strconv.Itoa(os.Getpid()))
	// Signals to the terminal or the process group must not reach it.
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	return func() {
		// Either call fails only if the process has already ended.
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}, nil
}
