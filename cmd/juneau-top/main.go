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
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	code := run(ctx, newRootCommand(), os.Args[1:])
	stop()
	os.Exit(int(code))
}
