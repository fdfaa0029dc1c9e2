package version

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
)

// NewCommand returns the version command of the programs that run on a node. It
// does without package output, whose imports would slow each start of the CNI plugin.
func NewCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the version, commit, Go release and platform of this program",
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if format != "table" && format != "json" {
				return fmt.Errorf("unknown format %q: use table or json", format)
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if format == "json" {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(Current())
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().Name(), Current())
			return err
		},
	}
	cmd.Flags().StringVarP(&format, "output", "o", "table", "output `format`: table or json")
	return cmd
}
