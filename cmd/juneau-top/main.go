// Command juneau-top shows why a packet was dropped: the hooks it crossed, the
// rule that decided, its conntrack entries and its policy epoch.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Listening would undo nohup.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	root := newRootCommand()
	code := run(ctx, root, invokedAs(root, os.Args))
	stop()
	os.Exit(int(code))
}
