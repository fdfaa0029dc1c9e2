//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/node"
)

// leastHistoryMiB leaves room for records beside the store's indexes and its journal.
const leastHistoryMiB = 8

func addHistoryFlags(flags *pflag.FlagSet, cfg *node.History) {
	flags.StringVar(&cfg.Dir, "history-dir", os.Getenv(install.HistoryDirVariable),
		"keep the node's history in this `folder`, or none if it is empty; $"+install.HistoryDirVariable+" sets the default, which in a cluster is "+install.HistoryDir)
	flags.Uint32Var(&cfg.MiB, "history-size", cfg.MiB, "delete the oldest history before it exceeds this many `MiB`")
	flags.StringVar(&cfg.URL, "history-url", "", "also send history to the HTTP interface of the ClickHouse at this `URL`")
	flags.StringVar(&cfg.Secret, "history-secret", "", "`folder` with ClickHouse's username, password and ca.crt, such as a mounted Secret")
	flags.DurationVar(&cfg.Interval, "history-interval", cfg.Interval, "mean time between two batches to ClickHouse")
	flags.DurationVar(&cfg.Retention, "history-retention", cfg.Retention, "drop the days in ClickHouse that are older than this, those of other clusters too; 0 drops none")
	flags.StringVar(&cfg.Cluster, "cluster-name", "", "this cluster's `name` in history (in ClickHouse, default if it has none)")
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
	return checkSendingFlags(flags, cfg)
}

func checkSendingFlags(flags *pflag.FlagSet, cfg *node.Config) error {
	h := cfg.History
	if h.URL == "" {
		for _, name := range []string{"history-secret", "history-interval", "history-retention"} {
			if flags.Changed(name) {
				return fmt.Errorf("--%s needs --history-url to name ClickHouse", name)
			}
		}
		return nil
	}
	if h.Dir == "" {
		return errors.New("--history-url needs --history-dir, where records wait until they are sent")
	}
	if err := (clickhouse.SenderConfig{URL: h.URL, Cluster: h.Cluster, Node: cfg.Node, Interval: h.Interval, Retention: h.Retention}).Check(); err != nil {
		return fmt.Errorf("--history-url: %w", err)
	}
	return nil
}
