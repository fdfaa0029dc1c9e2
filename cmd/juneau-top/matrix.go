package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/render"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

type matrixFlags struct {
	source     modelSource
	port       portFlags
	namespaces []string
	byPod      bool
	format     *output.Format
}

func newMatrixCommand(t *target) *cobra.Command {
	f := matrixFlags{source: modelSource{target: t}}
	cmd := &cobra.Command{
		Use:   "matrix",
		Short: "Show who reaches whom on one protocol and port",
		Long: `Judge every pair of Pods through all layers at both ends. A row is the source
and a column the destination. Text groups replicas by workload; JSON lists Pods.
A cell is marked if IPv4 and IPv6 have different verdicts.`,
		Example: `  juneau-top matrix --proto tcp --port 5432
  juneau-top matrix --proto udp --port 53 -f manifests/ -o json`,
		RunE: f.run,
	}
	f.source.addFlag(cmd)
	f.port.addFlags(cmd)
	cmd.Flags().StringSliceVarP(&f.namespaces, "namespace", "n", nil, "show only the Pods of this `namespace` (repeatable)")
	_ = cmd.RegisterFlagCompletionFunc("namespace", f.source.complete(podNamespaces)) // The flag exists.
	cmd.Flags().BoolVar(&f.byPod, "pods", false, "give each Pod a row, not each workload")
	f.format = output.AddFlag(cmd, textFormat, output.JSON)
	return cmd
}

func podNamespaces(m *policy.Model) []string { return slices.Sorted(maps.Keys(m.PodsIn)) }

func (f *matrixFlags) run(cmd *cobra.Command, more []string) error {
	if len(more) > 0 && len(f.source.files.Paths) == 0 {
		return usagef("unexpected argument %q: name manifests with -f", more[0])
	}
	// The shell turns -f *.yaml into one flag and further arguments.
	f.source.files.Paths = append(f.source.files.Paths, more...)
	port, err := f.port.parse(cmd)
	if err != nil {
		return err
	}
	model, err := f.source.model(cmd)
	if err != nil {
		return err
	}
	for _, name := range f.namespaces {
		if model.PodsIn[name] == nil && model.Namespaces[name] == nil {
			return nearest.Unknown("namespace", name, podNamespaces(model))
		}
	}
	scope, err := f.source.target.scope()
	if err != nil {
		return err
	}
	keep := func(pod *policy.Pod) bool {
		return scope.Selects(pod) && (len(f.namespaces) == 0 || slices.Contains(f.namespaces, pod.Name.Namespace()))
	}
	if err := f.checkSize(model, keep); err != nil {
		return err
	}
	matrix := reach.MatrixOf(model, port, f.port.family, keep)
	matrix.Caveats = reach.Caveats(model, f.source.gaps, matrix.Pods, port)
	switch family := f.port.family; {
	case family == policy.IPv6 && slices.ContainsFunc(matrix.Pods, (*policy.Pod).UntoldIPv6):
		return errors.New("the target's agent is of an earlier release, which does not judge IPv6")
	case family != 0 && len(matrix.Pods) > 0 && !slices.ContainsFunc(matrix.Pods, func(pod *policy.Pod) bool { return pod.Address(family).IsValid() }):
		return fmt.Errorf("none of the Pods has an %s address", family)
	case *f.format == output.JSON:
		return render.MatrixJSON(cmd.OutOrStdout(), matrix)
	case len(matrix.Pods) == 0:
		notice(cmd, "there are no Pods")
		return render.Caveats(cmd.OutOrStdout(), matrix.Caveats)
	}
	return errors.Join(render.Matrix(cmd.OutOrStdout(), matrix, !f.byPod), render.Caveats(cmd.OutOrStdout(), matrix.Caveats))
}

// The most rows that a matrix may have. Its size grows with their square, to about 25 MB of text and 150 MB of JSON.
const (
	maxTextRows = 2000
	maxJSONRows = 5000
)

// checkSize refuses a matrix that is too large to print, before any pair is judged.
func (f *matrixFlags) checkSize(m *policy.Model, keep func(*policy.Pod) bool) error {
	kept := slices.DeleteFunc(slices.Collect(maps.Values(m.Pods)), func(pod *policy.Pod) bool { return !keep(pod) })
	pods, workloads := len(kept), sets.New(reach.WorkloadNames(kept)...)
	rows, noun, limit, other := len(workloads), "workload", maxTextRows, ""
	if *f.format == output.JSON {
		rows, noun, limit = pods, "Pod", maxJSONRows
	} else if f.byPod {
		rows, noun = pods, "Pod"
	}
	if rows <= limit {
		return nil
	}
	if len(workloads) <= maxTextRows {
		other = " print text by workload,"
	}
	return fmt.Errorf("a matrix of %s is too large to print, and the limit is %s: narrow it with -n NAMESPACE or -l SELECTOR,%s or ask 'explain' about one pair",
		text.Count(rows, noun), text.Number(limit), other)
}
