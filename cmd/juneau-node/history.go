//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/node"
)

// leastHistoryMiB leaves room for records beside the store's indexes and its journal.
const leastHistoryMiB = 8

func addHistoryFlags(flags *pflag.FlagSet, cfg *node.History) {
	flags.StringVar(&cfg.Dir, "history-dir", os.Getenv(install.HistoryDirVariable),
		"keep the node's history in this `folder`, or none if it is empty; $"+install.HistoryDirVariable+" sets the default, which in a cluster is "+install.HistoryDir)
	flags.Uint32Var(&cfg.MiB, "history-size", cfg.MiB, "delete the oldest history before it exceeds this many `MiB`")
}

// settleHistoryFlags gives an agent that runs in its cluster the default folder, and checks the flags.
func settleHistoryFlags(flags *pflag.FlagSet, cfg *node.Config) error {
	if !flags.Changed("history-dir") && cfg.History.Dir+cfg.Manifests+cfg.Kubeconfig == "" {
		cfg.History.Dir = install.HistoryDir
	}
	if cfg.History.Dir == "" && flags.Changed("history-size") {
		return errors.New("--history-size needs --history-dir to name the folder")
	}
	if cfg.History.MiB < leastHistoryMiB {
		return fmt.Errorf("--history-size is %d: use %d MiB or more", cfg.History.MiB, leastHistoryMiB)
	}
	return nil
}
