package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/render"
	"github.com/juneau-top/juneau-top/internal/cli/watch"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
)

type explainFlags struct {
	source        modelSource
	port          portFlags
	expect, guard string
	format        *output.Format
}

func newExplainCommand(t *target) *cobra.Command {
	f := explainFlags{source: modelSource{target: t}}
	cmd := &cobra.Command{
		Use:   "explain SOURCE DESTINATION",
		Short: "Say what every layer at both ends would make of a flow, without sending it",
		Long: `Ask every layer at both ends, and print the rule that decides or the one that
comes closest. Every layer that would deny is shown, not only the first.

An end is deploy/NAME, sts/, ds/, job/, cronjob/, svc/, node/ or pod/NAME in the
namespace of -n, KIND/NAMESPACE/NAME, a Pod as NAMESPACE/NAME, a machine as
external/NAMESPACE/NAME, remote/CLUSTER/NAMESPACE/NAME, an address, or a
selector such as app=db. The answer covers all Pods of a workload, and says where
they differ. A Service is followed to each of its backends. From a Pod of a Vpc the
flow is followed through its routes too, and the answer says what a dead end lacks.

The flow is IPv4 where both ends have it, unless --family says otherwise. If the
other family has another verdict, the answer ends with that.`,
		Example: `  juneau-top explain shop/batch shop/db --proto tcp --port 5432
  juneau-top explain deploy/web sts/db -n shop --port 5432
  juneau-top explain shop/web svc/shop/api --port 80 -f manifests/ --expect allow`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: f.source.completeEnds,
		RunE:              func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0], args[1]) },
	}
	f.source.addFlag(cmd)
	f.port.addFlags(cmd)
	cmd.Flags().StringVar(&f.expect, "expect", "", "exit with status 3 unless the `verdict` is this one: allow or drop")
	cmd.Flags().StringVar(&f.guard, "guard-cluster-ips", "audit", "the `mode` of the agents' ClusterIP guard: audit or enforce")
	_ = cmd.RegisterFlagCompletionFunc("guard-cluster-ips", fixed("audit", "enforce")) // The flag exists.
	f.format = output.AddFlag(cmd, textFormat, output.JSON)
	return cmd
}

func (f *explainFlags) run(cmd *cobra.Command, source, destination string) error {
	port, err := f.port.parse(cmd)
	expect := watch.Expectation(f.expect)
	switch {
	case err != nil:
		return err
	case expect != "" && expect != watch.Allow && expect != watch.Drop:
		return usagef("--expect %q: use %s or %s", f.expect, watch.Allow, watch.Drop)
	case f.guard != "audit" && f.guard != "enforce":
		return usagef("--guard-cluster-ips %q: use audit or enforce", f.guard)
	}
	from, err := reach.ParseName(source, f.source.target.namespace)
	if selector := f.source.target.selector; err == nil && selector != "" {
		from, err = from.Narrowed(selector)
	}
	if err != nil {
		return err
	}
	to, err := reach.ParseName(destination, f.source.target.namespace)
	if err != nil {
		return err
	}
	f.source.ends = []reach.Name{from, to}
	model, err := f.source.model(cmd)
	if err != nil {
		return err
	}
	f.source.warnOfStale(cmd)
	model = model.WithGateways()
	answer, err := reach.ExplainAll(model, from, to, port, f.port.family, f.guard == "enforce")
	if err != nil {
		return f.source.qualify(cmd, err)
	}
	answer.Qualify(model, f.source.gaps)
	f.source.target.warnOutside(cmd, answer.From.Name.Namespace, answer.To.Name.Namespace)
	for _, cases := range [][]reach.Case{answer.Cases, answer.OtherFamily} {
		for i := range cases {
			cases[i].OtherEngines = f.source.engines
		}
	}
	write, verdict := render.Answer, watch.Drop
	if *f.format == output.JSON {
		write = render.AnswerJSON
	}
	if err := write(cmd.OutOrStdout(), answer); err != nil {
		return err
	}
	if answer.Allowed() {
		verdict = watch.Allow
	}
	if expect != "" && answer.Differs() {
		return statusError{fmt.Errorf("expected %s, but the verdict differs from Pod to Pod", expect), exitUnexpected}
	}
	if expect != "" && answer.Cases[len(answer.Cases)-1].Partly {
		return statusError{fmt.Errorf("expected %s, but the verdict depends on the backend that %s picks", expect, answer.Cases[len(answer.Cases)-1].Balancer()), exitUnexpected}
	}
	if expect != "" && expect != verdict {
		return statusError{fmt.Errorf("expected %s, but the verdict is %s", expect, verdict), exitUnexpected}
	}
	if expect != "" && len(answer.Caveats) > 0 {
		return statusError{fmt.Errorf("expected %s, but the answer is incomplete", expect), exitUnexpected}
	}
	return nil
}
