package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func newChangesCommand(t *target) *cobra.Command {
	var all bool
	p := &past{target: t}
	cmd := &cobra.Command{
		Use:   "changes",
		Short: "Print what changed in policy, when, and by whom",
		Long: `changes prints each edit of a policy object or of labels, oldest first, with its diff
and its field manager. An edit that many nodes saw is one line.`,
		Example: `  juneau-top changes --since 02:30 --until 03:10
  juneau-top changes --since 2d -n shop -o json`,
		Args: cobra.NoArgs,
	}
	p.addFlags(cmd)
	p.addFromFlag(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "also print the Pods that came and went, and the agents' starts")
	format := output.AddFlag(cmd, output.Table, output.JSON, output.YAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch err := p.parse(); {
		case err != nil:
			return err
		case t.selector != "":
			return usagef("changes does not take -l: an edit can concern Pods that it does not name")
		}
		results, err := p.ask(cmd, client.PastQuery{Parts: []nodev1.HistoryPart{history.Edits}}, nil)
		if err != nil {
			return err
		}
		if p.isLog() {
			return usagef("a flow log holds no changes, only the epoch of each event: ask the nodes, a recording or --history")
		}
		p.sayCoverage(cmd, results, history.Edits)
		if len(p.files) > 0 {
			notice(cmd, "a recording holds only the changes that started an epoch")
		}
		edits := slices.DeleteFunc(client.EditsOf(results), func(e client.Edit) bool {
			return !all && !e.IsPolicy() || !concerns(e.GetChange().GetObject(), t.namespace)
		})
		if len(edits) == 0 {
			notice(cmd, "no change was recorded")
		}
		return report.Changes(cmd.OutOrStdout(), edits, *format)
	}
	return cmd
}

// concerns reports whether an object is a namespace, lies in it, or belongs to the whole cluster. An empty namespace stands for all.
func concerns(object, namespace string) bool {
	parts := strings.Split(object, "/")
	hasNamespace := len(parts) > 2 || len(parts) == 2 && policy.Kind(parts[0]) == policy.KindNamespace
	return namespace == "" || !hasNamespace || parts[1] == namespace
}
