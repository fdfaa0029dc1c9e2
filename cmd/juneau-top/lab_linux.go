package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

func newLabCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lab",
		Short: "Try policies on real packets, on this machine",
		Long: `A lab is a network namespace for each node and Pod, with a real agent on every
node and no link to this machine's network. It needs root.
Labs with different names (--lab) coexist.`,
		Example: `  juneau-top lab up -f shop.yaml
  juneau-top trace pod shop/batch --to-pod shop/db --proto tcp --port 5432
  juneau-top lab down`,
		PersistentPreRunE: func(cmd *cobra.Command, args []string) error { return cmp.Or(t.checkScope(cmd, args), t.wholeLab()) },
	}
	cmd.AddCommand(newLabUpCommand(t), newLabApplyCommand(t), newLabExecCommand(t), newLabAgentCommand(t), newLabDownCommand(t))
	return cmd
}

// wholeLab refuses the target flags that a command on a lab would ignore.
func (t *target) wholeLab() error {
	if len(t.addrs) > 0 || len(t.nodes) > 0 {
		return usagef("--addr and --node do not apply to this command: name a lab with --lab")
	}
	if flag := t.kube.given(); flag != "" {
		return usagef("%s does not apply to this command: a lab is on this machine", flag)
	}
	if t.lab != "" {
		if err := lab.CheckName(t.lab); err != nil {
			return usageError(err)
		}
	}
	return nil
}

// labFiles is the -f and -R flags of up and apply.
type labFiles struct{ manifest.Files }

func (f *labFiles) addFlag(cmd *cobra.Command) {
	addFileFlags(cmd, &f.Files, "manifest `file`, folder, or - for stdin (repeatable)")
}

func (f *labFiles) load(cmd *cobra.Command) (*manifest.Bundle, error) {
	if len(f.Paths) == 0 {
		return nil, usagef("no manifests: pass -f FILE")
	}
	bundle, err := f.Load(cmd.InOrStdin())
	if err != nil {
		return nil, listProblems(cmd, err, ": nothing was changed")
	}
	remark(cmd, bundle.Notices, bundle.Warnings)
	return bundle, nil
}

func newLabUpCommand(t *target) *cobra.Command {
	var files labFiles
	var opts lab.Options
	cmd := &cobra.Command{
		Use:   "up -f FILE...",
		Short: "Build a lab, and return once every node enforces the files",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			bundle, err := files.load(cmd)
			if err != nil {
				return err
			}
			l, err := lab.Up(cmd.Context(), t.labName(), bundle, opts)
			if err != nil {
				return err
			}
			if current := t.kube.current(); t.lab == "" && current != "" {
				notice(cmd, "other commands go to the kubeconfig context %s: pass them --lab %s", current, l.Name())
			}
			return printLab(cmd, t, l)
		},
	}
	files.addFlag(cmd)
	cmd.Flags().StringArrayVar(&opts.AgentFlags, "agent-flag", nil, "pass this `flag` to every agent, such as --agent-flag=--track=policed (repeatable)")
	return cmd
}

func newLabApplyCommand(t *target) *cobra.Command {
	var files labFiles
	cmd := &cobra.Command{
		Use:   "apply -f FILE...",
		Short: "Make a lab's objects exactly those in the files",
		Long: `Make a lab's objects exactly those in the files, and return once every node
enforces them. Unchanged Pods keep their addresses and connections. Invalid files
change nothing.`,
		Args: cobra.NoArgs,
		RunE: onLab(t, func(cmd *cobra.Command, l *lab.Lab, _ []string) error {
			bundle, err := files.load(cmd)
			if err != nil {
				return err
			}
			stopped, err := l.StoppedAgents(cmd.Context())
			if err != nil {
				return err
			}
			if err := l.Apply(cmd.Context(), bundle); err != nil {
				return err
			}
			for _, node := range stopped {
				notice(cmd, "the agent of %s was down, and has been started", node)
			}
			return printLab(cmd, t, l)
		}),
	}
	files.addFlag(cmd)
	return cmd
}

// printLab lists the Pods with the nodes and addresses that they were given, and then the peers beyond the cluster.
func printLab(cmd *cobra.Command, t *target, l *lab.Lab) error {
	model, err := l.Model(cmd.Context())
	if err != nil {
		return err
	}
	if err := announceModes(cmd, t); err != nil {
		notice(cmd, "warning: lab %s is up, but cannot say whether it enforces: %v", l.Name(), err)
	}
	if len(model.Pods) == 0 {
		notice(cmd, "it has no Pods: add some with 'juneau-top lab apply'")
		return nil
	}
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(model.Pods)) {
		pod := model.Pods[name]
		vpc, addresses := model.VpcOf(pod).Name, []string{}
		for _, family := range policy.Families() {
			// An overlay carries only IPv4.
			if addr := family.First(pod.Addresses); addr.IsValid() && (addr.Is4() || vpc == policy.DefaultVpc) {
				addresses = append(addresses, addr.String())
			}
		}
		rows = append(rows, []string{string(name), pod.Node, strings.Join(addresses, ","), vpc})
	}
	return output.WriteTable(cmd.OutOrStdout(), []string{"POD", "NODE", "ADDRESS", "VPC"}, append(rows, externalRows(model)...))
}

// externalRows gives each External with the addresses that it owns.
func externalRows(model *policy.Model) (rows [][]string) {
	for _, x := range model.SortedExternals() {
		rows = append(rows, []string{x.String(), "-", cmp.Or(text.Join(model.OwnedBy(x), ",", netip.Addr.String), "-"), policy.DefaultVpc})
	}
	return rows
}

// announceModes says which of a lab's nodes enforce, which audit, and which only observe.
func announceModes(cmd *cobra.Command, t *target) error {
	cluster, err := t.connectLab(cmd.Context())
	if err != nil {
		return err
	}
	defer cluster.Close()
	results, err := answers(cmd, cluster.Status(cmd.Context()))
	nodes := map[string][]string{}
	for _, r := range results {
		mode := "is enforcing"
		if r.Value.GetObserving() {
			mode = "only observes and drops nothing"
		} else if r.Value.GetMode() == nodev1.Mode_MODE_AUDIT {
			mode = "is in audit mode"
		}
		nodes[mode] = append(nodes[mode], r.Node)
	}
	for _, mode := range slices.Sorted(maps.Keys(nodes)) {
		notice(cmd, "lab %s %s on %s", cluster.Name(), mode, strings.Join(nodes[mode], ", "))
	}
	return err
}

func newLabExecCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "exec NS/NAME|node/NAME|external/NS/NAME|outside -- COMMAND [ARG...]",
		Short: "Run a command in the network namespace of a Pod, a node or a host beyond the cluster",
		Example: `  juneau-top lab exec shop/web -- curl 10.0.1.20:8080
  juneau-top lab exec external/shop/billing-vm -- curl 10.0.1.20:8080
  juneau-top lab exec outside -- nc -lk 8080
  juneau-top lab exec node/worker-1 -- tcpdump -ni eth0
  juneau-top lab exec node/worker-1 -- juneau-node mode audit`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 || cmd.ArgsLenAtDash() != 1 {
				return errors.New("exec takes a Pod or node, then --, then a command")
			}
			if !strings.Contains(args[0], "/") && args[0] != lab.Outside {
				return fmt.Errorf("%q is neither NAMESPACE/NAME nor node/NAME nor %s", args[0], lab.Outside)
			}
			return nil
		},
		RunE: onLab(t, func(cmd *cobra.Command, l *lab.Lab, args []string) error {
			ns, err := l.Namespace(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			defer ns.Close()
			env, err := l.Environment(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			for key, value := range env {
				if err := os.Setenv(key, value); err != nil {
					return err
				}
			}
			path, err := exec.LookPath(args[1])
			if err != nil {
				return err
			}
			// The command takes this process's place, and so its streams, signals and status.
			return ns.Do(func() error {
				return fmt.Errorf("run %s: %w", path, syscall.Exec(path, args[1:], os.Environ()))
			})
		}),
	}
}

func newLabAgentCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "agent", Short: "Kill or start a node's agent, or read its log"}
	onNode := func(name, short string, run func(*lab.Lab, context.Context, string) error) {
		cmd.AddCommand(&cobra.Command{
			Use:   name + " NODE",
			Short: short,
			Args:  cobra.ExactArgs(1),
			RunE:  onLab(t, func(cmd *cobra.Command, l *lab.Lab, args []string) error { return run(l, cmd.Context(), args[0]) }),
		})
	}
	onNode("kill", "End a node's agent with SIGKILL; its programs go on enforcing", (*lab.Lab).KillAgent)
	onNode("start", "Start a node's agent, and return once it is ready", (*lab.Lab).StartAgent)
	onNode("log", "Print what a node's agent has logged", func(l *lab.Lab, ctx context.Context, node string) error {
		log, err := l.AgentLog(ctx, node)
		for line := range strings.Lines(string(log)) {
			fmt.Fprintln(cmd.OutOrStdout(), text.Line(strings.TrimSuffix(line, "\n")))
		}
		return err
	})
	return cmd
}

func newLabDownCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Remove a lab",
		Args:  cobra.NoArgs,
		RunE: onLab(t, func(cmd *cobra.Command, l *lab.Lab, _ []string) error {
			err := l.Down(cmd.Context())
			if errors.Is(err, lab.ErrNotFound) {
				notice(cmd, "lab %s is not up: nothing to remove", l.Name())
				return nil
			}
			return err
		}),
	}
}

// onLab hands the target's lab to a command.
func onLab(t *target, run func(*cobra.Command, *lab.Lab, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		l, err := lab.Open(t.labName())
		if err != nil {
			return err
		}
		return run(cmd, l, args)
	}
}
