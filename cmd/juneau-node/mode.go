//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/node"
)

func newModeCommand() *cobra.Command {
	var pinDir string
	cmd := &cobra.Command{
		Use:   "mode [audit|enforce]",
		Short: "Open this node in an emergency, or close it again",
		Long: `"audit" lets pass, and reports, all that policy would drop on this node. It needs
neither the agent nor the API server, and lasts until "enforce" or a reboot.
"enforce" cuts the flows that were only tolerated. Alone, mode prints the mode.`,
		ValidArgs: []string{"audit", "enforce"},
		Args:      cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				if cobra.OnlyValidArgs(cmd, args) != nil {
					return usageError{fmt.Errorf("the mode is %q: use audit or enforce", args[0])}
				}
				if err := node.BreakGlass(pinDir, args[0] == "audit"); err != nil {
					return err
				}
			}
			mode, err := node.ReadMode(pinDir)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), describeMode(mode))
			}
			return err
		},
	}
	addPinDirFlag(cmd, &pinDir)
	return cmd
}

func describeMode(mode node.Mode) string {
	switch {
	case mode.Observe && !mode.BreakGlass.IsZero():
		return "observe: the agent's --observe drops nothing; an enforcing agent would start in break glass, until 'juneau-node mode enforce'"
	case mode.Observe:
		return "observe: nothing is dropped until an agent runs without --observe"
	case !mode.BreakGlass.IsZero():
		return "audit: break glass since " + mode.BreakGlass.Format(time.RFC3339) + ", until 'juneau-node mode enforce'"
	case mode.Audit:
		return "audit: by the Node's label or the agent's --audit"
	}
	return "enforce"
}
