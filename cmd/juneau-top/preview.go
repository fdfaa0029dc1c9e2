package main

import (
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/render"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

type previewFlags struct {
	base  modelSource
	files manifest.Files
	// gaps is what the files of the change leave unknown.
	gaps      policy.Gaps
	deletions []string
	prune     bool
	format    *output.Format
}

func newPreviewCommand(t *target) *cobra.Command {
	f := previewFlags{base: modelSource{target: t}}
	cmd := &cobra.Command{
		Use:   "preview -f PATH...",
		Short: "Show what a change would open and close, and which connections it would cut",
		Long: `Lay manifests over the target's objects, as 'kubectl apply' would, and compare the
two over every family, protocol and port. Each live connection is judged again,
as its next packet would be. Nothing is changed.`,
		Example: `  juneau-top preview -f deny-all.yaml
  juneau-top preview --delete netpol/shop/db
  juneau-top preview --base main/ -f branch/ --prune`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	addFileFlags(cmd, &f.files, "a file, a folder, or - for standard input (repeatable)")
	flags.StringArrayVar(&f.deletions, "delete", nil, "delete this `object`: KIND/NAME or KIND/NAMESPACE/NAME (repeatable)")
	flags.BoolVar(&f.prune, "prune", false, "delete every object that the files lack, as 'lab apply' does")
	flags.StringArrayVar(&f.base.files.Paths, "base", nil, "compare offline with this `file` or folder, not with the target (repeatable)")
	_ = cmd.RegisterFlagCompletionFunc("delete", f.base.complete(objectNames)) // The flag exists.
	f.format = output.AddFlag(cmd, textFormat, output.JSON)
	return cmd
}

func objectNames(m *policy.Model) []string {
	return text.Names(m.Objects(), func(o policy.Object) string { return o.Ref().String() })
}

func (f *previewFlags) run(cmd *cobra.Command, more []string) error {
	switch {
	case len(f.files.Paths) == 0 && (len(f.deletions) == 0 || len(more) > 0 || f.prune):
		return usagef("name the change with -f FILE, -f FOLDER or -f -, or with --delete OBJECT")
	case f.prune && len(f.deletions) > 0:
		return usagef("--delete does not go with --prune: leave the object out of the files")
	case len(more) > 0 && len(f.base.files.Paths) > 0:
		return usagef("%q could belong to -f or to --base: give each path its flag", more[0])
	case slices.Contains(f.files.Paths, "-") && slices.Contains(f.base.files.Paths, "-"):
		return usagef("only one of -f and --base can read standard input")
	}
	// The shell turns -f *.yaml into one flag and further arguments.
	f.files.Paths = append(f.files.Paths, more...)
	f.base.files.Recursive = f.files.Recursive

	preview := render.Preview{Offline: len(f.base.files.Paths) > 0}
	before, live, err := f.present(cmd)
	if err != nil {
		return err
	}
	after, err := f.change(cmd, before)
	if err != nil {
		return err
	}
	preview.Difference, preview.Live, preview.Cuts = reach.Compare(before, after), len(live), reach.Cuts(before, after, live)
	preview.Caveats = f.caveats(before, after, len(preview.Edits) > 0)
	for _, fault := range preview.Faults {
		notice(cmd, "warning: %s", fault)
	}
	if *f.format == output.JSON {
		return preview.WriteJSON(cmd.OutOrStdout())
	}
	return errors.Join(preview.WriteText(cmd.OutOrStdout()), render.Caveats(cmd.OutOrStdout(), preview.Caveats))
}

// caveats returns those of the base and of the change, each once. Made-up addresses matter only if something is edited.
func (f *previewFlags) caveats(before, after *policy.Model, edited bool) (caveats []policy.Caveat) {
	var pods, added []*policy.Pod
	if edited && len(f.base.gaps.Addresses) > 0 {
		pods = slices.Collect(maps.Values(before.Pods))
	}
	for name := range f.gaps.Addresses {
		if pod := after.Pods[name]; pod != nil && before.Pods[name] == nil {
			added = append(added, pod)
		}
	}
	seen := map[policy.Caveat]bool{}
	for _, caveat := range slices.Concat(
		reach.Caveats(before, f.base.gaps, pods, reach.Port{}), reach.Caveats(after, f.base.gaps, pods, reach.Port{}), reach.Caveats(after, f.gaps, added, reach.Port{}),
	) {
		if !seen[caveat] {
			seen[caveat], caveats = true, append(caveats, caveat)
		}
	}
	return caveats
}

// present returns the objects in force and, from a target, its live connections.
func (f *previewFlags) present(cmd *cobra.Command) (*policy.Model, []reach.Connection, error) {
	if len(f.base.files.Paths) > 0 {
		model, err := f.base.model(cmd)
		return model, nil, err
	}
	cluster, err := f.base.target.survey(cmd)
	if err != nil {
		return nil, nil, err
	}
	defer cluster.Close()
	model, err := f.base.liveModel(cmd, cluster)
	if err != nil {
		return nil, nil, err
	}
	f.base.warnOfStale(cmd)
	live, err := connections(cmd, cluster, model)
	return model, live, err
}

func connections(cmd *cobra.Command, cluster *client.Cluster, model *policy.Model) ([]reach.Connection, error) {
	dumps := cluster.Dump(cmd.Context(), reach.ConntrackRequest())
	if err := dumps.Err(); err != nil {
		return nil, err
	}
	for _, failure := range dumps.Failures() {
		notice(cmd, "warning: connections that only this node tracks are left out: %v", failure)
	}
	return reach.Connections(model, dumps.Values()...), nil
}

// change returns the model that the deletions and the files would leave.
func (f *previewFlags) change(cmd *cobra.Command, before *policy.Model) (*policy.Model, error) {
	var deleted []policy.Ref
	for _, name := range f.deletions {
		ref, err := reach.Find(before, name)
		if err != nil {
			return nil, err
		}
		deleted = append(deleted, ref)
	}
	kept := before
	if f.prune {
		kept = reach.Bare(before)
	} else if len(deleted) > 0 {
		kept = reach.Without(before, deleted...)
	}
	if len(f.files.Paths) == 0 {
		return kept, nil
	}
	overlay, err := f.files.LoadOver(cmd.InOrStdin(), kept, before)
	if err != nil {
		return nil, listProblems(cmd, err, "")
	}
	remark(cmd, overlay.Notices, slices.DeleteFunc(overlay.Warnings, manifest.Warning.Incomplete))
	f.gaps = overlay.Gaps
	return reach.Apply(before, kept, overlay.Objects, overlay.Workloads), nil
}
