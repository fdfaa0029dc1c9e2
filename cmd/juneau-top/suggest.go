package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/suggest"
	"github.com/juneau-top/juneau-top/internal/text"
)

type suggestFlags struct {
	objects                   modelSource
	request                   suggest.Request
	pods, logs                []string
	past                      past
	selector, kind, recording string
	// covered is the period that history answered for, in words. It is empty if only events were read.
	covered string
}

func newSuggestCommand(t *target) *cobra.Command {
	f := &suggestFlags{objects: modelSource{target: t}, past: past{target: t}}
	cmd := &cobra.Command{
		Use:   "suggest (--pod NS/NAME | --namespace NS | --selector LABELS)",
		Short: "Write the policy that admits the observed flows",
		Long: `Print the smallest NetworkPolicy, SecurityGroup or AccessControlPolicy for each
workload that admits the flows that passed or were audited. They come from the
target's recent events and open connections, from the history of a period, from a
recording, or from flow logs. Nothing is changed.`,
		Example: `  juneau-top suggest --namespace shop > shop-policy.yaml
  juneau-top suggest --namespace shop --since 7d
  juneau-top suggest --pod shop/db-0 --kind SecurityGroup --from night.jrec
  juneau-top suggest --selector app=api --from logs/ -f manifests/`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.pods, "pod", nil, "suggest for the workload of this Pod, `NS/NAME` (repeatable)")
	flags.StringVarP(&f.request.Namespace, "namespace", "n", "", "suggest for the workloads of this `namespace`")
	flags.StringVarP(&f.selector, "selector", "l", "", "suggest for the workloads of the Pods with these `labels`")
	flags.StringVar(&f.kind, "kind", string(policy.KindNetworkPolicy), "NetworkPolicy, SecurityGroup or AccessControlPolicy")
	flags.StringVar(&f.recording, "recording", "", "read flows and objects from this `file` of 'juneau-top record'")
	flags.StringArrayVar(&f.logs, "flow-log", nil, "read flows from this `file`, folder, or - for standard input (repeatable)")
	addFileFlags(cmd, &f.objects.files, "with a flow log or --history, take Pods and Services from this `file` or folder, not from the target (repeatable)")
	f.past.addFlags(cmd)
	f.past.addFromFlag(cmd)
	flags.BoolVar(&f.request.Drops, "include-drops", false, "admit the flows that were dropped too")
	flags.BoolVar(&f.request.Audit, "audit", false, "label the objects, so that they report rather than drop")
	// The flags exist.
	_ = cmd.RegisterFlagCompletionFunc("kind", fixed(string(policy.KindNetworkPolicy), string(policy.KindSecurityGroup), string(policy.KindAccessControlPolicy)))
	_ = cmd.RegisterFlagCompletionFunc("namespace", f.objects.complete(podNamespaces))
	_ = cmd.RegisterFlagCompletionFunc("pod", f.objects.complete(func(m *policy.Model) []string {
		return text.Names(m.SortedPods(), func(pod *policy.Pod) string { return string(pod.Name) })
	}))
	return cmd
}

func (f *suggestFlags) parse(more []string) (err error) {
	if err := f.past.parse(); err != nil {
		return err
	}
	switch {
	case f.past.isLog():
		f.logs = append(f.logs, f.past.files...)
	case len(f.past.files) > 0 && f.recording != "":
		return usagef("--from and --recording both name a recording: pass only one")
	case len(f.past.files) > 0:
		f.recording = f.past.files[0]
	}
	// The shell turns a pattern into one flag and further arguments.
	switch {
	case len(more) == 0:
	case len(f.logs) == 0:
		return usagef("unexpected argument %q: name a Pod with --pod", more[0])
	case len(f.objects.files.Paths) > 0:
		return usagef("%q could belong to -f or to --flow-log: give each path its flag, or name the folder", more[0])
	}
	f.logs = append(f.logs, more...)
	switch {
	case len(f.pods) == 0 && f.request.Namespace == "" && f.selector == "":
		return usagef("say what to suggest for, with --pod, --namespace or --selector")
	case f.recording != "" && (len(f.logs) > 0 || len(f.objects.target.given()) > 0):
		return usagef("--recording holds both flows and objects: leave out --flow-log and the target")
	case f.past.url != "" && (f.recording != "" || len(f.logs) > 0):
		return usagef("--history holds the flows: leave out --recording and --flow-log")
	case len(f.objects.files.Paths) > 0 && len(f.logs) == 0 && f.past.url == "":
		return usagef("-f gives the objects for --flow-log or --history: manifests hold no traffic")
	case slices.Contains(f.logs, "-") && slices.Contains(f.objects.files.Paths, "-"):
		return usagef("only one of -f and --flow-log can read standard input")
	}
	switch strings.ToLower(f.kind) {
	case "networkpolicy", "netpol":
		f.request.Kind = policy.KindNetworkPolicy
	case "securitygroup", "sg":
		f.request.Kind = policy.KindSecurityGroup
	case "accesscontrolpolicy", "acp":
		f.request.Kind = policy.KindAccessControlPolicy
	default:
		return usagef("--kind %q: use NetworkPolicy, SecurityGroup or AccessControlPolicy", f.kind)
	}
	for _, name := range f.pods {
		if !strings.Contains(name, "/") {
			name = cmp.Or(f.request.Namespace, "default") + "/" + name
		}
		f.request.Pods = append(f.request.Pods, policy.PodName(name))
	}
	if f.request.Selector, err = labels.Parse(f.selector); err != nil {
		return usagef("--selector: %w", err)
	}
	return nil
}

func (f *suggestFlags) run(cmd *cobra.Command, more []string) error {
	if err := f.parse(more); err != nil {
		return err
	}
	read := f.readTarget
	switch {
	case f.recording != "":
		read = f.readRecording
	case len(f.logs) > 0:
		read = f.readLogs
	case f.past.url != "":
		read = f.readFleet
	}
	traffic := &suggest.Traffic{Since: f.past.period.Since, Until: f.past.period.Until}
	model, err := read(cmd, traffic)
	if err != nil {
		return err
	}
	for _, caveat := range f.objects.gaps.Caveats(model, nil) {
		traffic.Gap("%s", caveat.Message)
	}
	if seen := traffic.Seen(); f.covered != "" {
		notice(cmd, "period: %s", f.covered)
	} else if !seen.Until.IsZero() {
		notice(cmd, "period: %s, from the first event read to the last", history.Between(seen.Since.Local(), seen.Until.Local(), time.Now()))
	}
	suggestion, err := suggest.Policy(model, traffic, f.request)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	// On a terminal the YAML's own comment shows them.
	if file, ok := out.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		for _, warning := range suggestion.Warnings {
			notice(cmd, "warning: %s", warning)
		}
	}
	_, err = io.WriteString(out, suggestion.YAML)
	return err
}

func (f *suggestFlags) readTarget(cmd *cobra.Command, traffic *suggest.Traffic) (*policy.Model, error) {
	cluster, err := f.objects.target.connect(cmd.Context())
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	model, err := cluster.Model(cmd.Context())
	if err != nil {
		return nil, err
	}
	warnOfUnread(cmd, model)
	// History may know Pods that the model has no more.
	hosts, err := f.request.Hosts(model)
	recent := f.past.period == client.Period{}
	if err != nil && recent {
		return nil, err
	}
	covering := cluster.Covering(hosts...)
	if missing := slices.DeleteFunc(hosts, func(node string) bool { return slices.Contains(covering.Nodes(), node) }); len(missing) > 0 {
		traffic.Gap("%d of the nodes that run these Pods were not asked, such as %s: see --node and --max-nodes", len(missing), missing[0])
	}
	model = why.WithStatus(model, covering.Status(cmd.Context()).Values())
	if recent {
		return model, traffic.ReadNodes(cmd.Context(), covering, model)
	}
	if left := len(covering.Known()) - len(covering.Nodes()); left > 0 {
		traffic.Gap("these Pods may have run on the %s not asked: see --max-nodes", text.Count(left, "node"))
	}
	results, err := traffic.ReadPeriod(cmd.Context(), covering, model, f.request)
	return model, f.noteCoverage(traffic, results, err)
}

// noteCoverage notes what period was read, and has the suggestion warn of its gaps. It passes on the error of reading.
func (f *suggestFlags) noteCoverage(traffic *suggest.Traffic, results client.Results[*nodev1.History], err error) error {
	if err != nil {
		return err
	}
	period, gaps := f.past.coverage(results, false)
	f.covered = period
	for _, gap := range gaps {
		traffic.Gap("%s", gap)
	}
	return nil
}

// readFleet reads ClickHouse, which holds Pods and Namespaces. Other objects come from -f or a target that is named.
func (f *suggestFlags) readFleet(cmd *cobra.Command, traffic *suggest.Traffic) (*policy.Model, error) {
	fleet, err := f.past.fleet()
	model := policy.NewModel()
	switch {
	case err != nil:
	case len(f.objects.files.Paths)+len(f.objects.target.given()) > 0:
		model, err = f.objects.model(cmd)
	case f.request.Kind == policy.KindSecurityGroup:
		err = usagef("a SecurityGroup needs the Vpcs and Services, which history does not hold: also pass -f or a target")
	}
	if err != nil {
		return nil, err
	}
	f.past.lookBack(fleetLookback)
	results, err := traffic.ReadPast(cmd.Context(), fleet, f.past.period, model, f.request)
	return model, f.noteCoverage(traffic, results, err)
}

func (f *suggestFlags) readRecording(cmd *cobra.Command, traffic *suggest.Traffic) (*policy.Model, error) {
	player, err := openRecording(cmd, f.recording)
	if err != nil {
		return nil, err
	}
	if flaw := player.Flaw(); flaw != nil {
		traffic.Gap("%s is %v", f.recording, flaw)
	}
	if player, err = player.Only(f.objects.target.nodes...); err != nil {
		return nil, err
	}
	player.SetPaused(true)
	if player.Seek(player.Length()); !traffic.Until.IsZero() {
		player.Seek(player.Length() + min(traffic.Until.Sub(player.Now()), 0))
	}
	model, err := player.Model(cmd.Context())
	if err != nil {
		return nil, err
	}
	model = why.WithStatus(model, player.Status(cmd.Context()).Values())
	return model, traffic.ReadNodes(cmd.Context(), player, model)
}

func (f *suggestFlags) readLogs(cmd *cobra.Command, traffic *suggest.Traffic) (*policy.Model, error) {
	model, err := f.objects.model(cmd)
	if err != nil {
		if len(f.objects.files.Paths) == 0 {
			err = fmt.Errorf("a flow log holds no labels, so pass -f or a target: %w", err)
		}
		return nil, err
	}
	return model, recording.Logs{Paths: f.logs, Stdin: cmd.InOrStdin(), Warn: traffic.Gap}.Each(traffic.ReadLog)
}
