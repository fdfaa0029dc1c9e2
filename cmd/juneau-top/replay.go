package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/internal/lab/demo"
	"github.com/juneau-top/juneau-top/tui"
)

func newReplayCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "replay FILE",
		Short: "Open a recording in the console",
		Long: `Open a file from 'juneau-top record' in the console. It needs no root and no cluster.
Space pauses, [ and ] seek, and + and - change the speed.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if t.lab != "" || len(t.addrs) > 0 {
				return usagef("replay reads only its file: leave out --lab and --addr")
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			player, err := recording.Open(cmd.Context(), file)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if flaw := player.Flaw(); flaw != nil {
				notice(cmd, "warning: %s is %v; %v of it can be played", args[0], flaw, player.Length().Round(100*time.Millisecond))
			}
			return play(cmd, t, player, filepath.Base(args[0]))
		},
	}
}

// playDemo stands in for the demo where no lab can run, and says why.
func playDemo(cmd *cobra.Command, t *target, why string) error {
	player, err := recording.Open(cmd.Context(), strings.NewReader(demo.Recording))
	if err != nil {
		return fmt.Errorf("the recording of the demo: %w", err)
	}
	notice(cmd, "playing a recording of the demo, since %s", why)
	return play(cmd, t, player, "Recorded demo ("+why+")")
}

func play(cmd *cobra.Command, t *target, player *recording.Player, caption string) error {
	player, err := player.Only(t.nodes...)
	if err != nil {
		return err
	}
	if err := needTerminal(); err != nil {
		return err
	}
	return tui.Run(cmd.Context(), tui.Replay(player, caption), tui.Options{})
}
