//go:build linux

package main

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/node"
)

func addFlowLogFlags(flags *pflag.FlagSet, cfg *node.FlowLog) {
	flags.StringVar(&cfg.Path, "flow-log", "", "append events to this `file`, as JSON lines")
	flags.StringArrayVar(&cfg.Filters, "flow-log-filter", nil, "log only the events that match this `expression`, such as verdict=drop (repeatable)")
	flags.Uint32Var(&cfg.MiB, "flow-log-size", cfg.MiB, "rotate the flow log before it exceeds this many `MiB`")
	flags.Uint16Var(&cfg.Files, "flow-log-files", cfg.Files, "keep this `number` of flow log files, the current one included")
}

func checkFlowLogFlags(flags *pflag.FlagSet, cfg node.FlowLog) error {
	for _, name := range []string{"flow-log-filter", "flow-log-size", "flow-log-files"} {
		if cfg.Path == "" && flags.Changed(name) {
			return fmt.Errorf("--%s needs --flow-log to name the file", name)
		}
	}
	if cfg.MiB == 0 {
		return errors.New("--flow-log-size is 0: use 1 MiB or more")
	}
	if cfg.Files < 2 {
		return fmt.Errorf("--flow-log-files is %d: use 2 or more, or rotating would delete the newest lines", cfg.Files)
	}
	if _, err := event.ParseFilter(cfg.Filters...); err != nil {
		return fmt.Errorf("--flow-log-filter: %w", err)
	}
	return nil
}
