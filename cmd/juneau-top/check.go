package main

import (
	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/manifest/check"
)

func newCheckCommand() *cobra.Command {
	var (
		files  manifest.Files
		format string
		strict bool
	)
	cmd := &cobra.Command{
		Use:   "check -f PATH...",
		Short: "Validate manifests, and warn of rules that do not do what they say",
		Long: `Check reads manifests as an agent would, and needs no cluster, lab or root.

It fails on what an agent would refuse or would enforce by denying a whole
direction. It warns of shadowed rules, of peers that match nothing, and of
policy that blocks a Pod's kubelet probes or its DNS.`,
		Example: `  juneau-top check -f manifests/
  kubectl kustomize overlays/prod | juneau-top check --strict -f -`,
		RunE: func(cmd *cobra.Command, more []string) error {
			if len(files.Paths) == 0 {
				return usagef("name the manifests with -f FILE, -f FOLDER or -f -")
			}
			write := check.Result.WriteText
			if format == "json" {
				write = check.Result.WriteJSON
			} else if format != "text" {
				return usagef("unknown format %q: choose from text, json", format)
			}
			// The shell turns -f *.yaml into one flag and further arguments.
			files.Paths = append(files.Paths, more...)
			result := check.Files(files, cmd.InOrStdin())
			if err := write(result, cmd.OutOrStdout(), cmd.ErrOrStderr()); err != nil {
				return err
			}
			if result.Failed(strict) {
				return exitFailed
			}
			return nil
		},
	}
	addFileFlags(cmd, &files, "a file, a folder, or - for standard input (repeatable)")
	cmd.Flags().StringVarP(&format, "output", "o", "text", "text or json")
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}
