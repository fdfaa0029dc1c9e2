//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/node"
)

func newRunCommand() *cobra.Command {
	cfg := node.DefaultConfig()
	cfg.Node, _ = os.Hostname()
	var track, guard string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case cfg.Manifests != "" && cfg.Kubeconfig != "":
				return usageError{errors.New("--manifests and --kubeconfig both name the objects: pass only one")}
			case cfg.Manifests+cfg.Kubeconfig+os.Getenv("KUBERNETES_SERVICE_HOST") == "":
				return usageError{errors.New("outside a cluster, name the objects with --manifests or --kubeconfig")}
			case track != "all" && track != "policed":
				return usageError{fmt.Errorf("--track is %q: use all or policed", track)}
			case guard != "audit" && guard != "enforce":
				return usageError{fmt.Errorf("--guard-cluster-ips is %q: use audit or enforce", guard)}
			case cfg.DaemonSet != "" && (!cfg.Observe || cfg.Manifests != ""):
				return usageError{errors.New("--daemonset is for an agent that follows a cluster with --observe")}
			case cfg.TunnelPort == 0:
				return usageError{errors.New("--tunnel-port is 0: use a port from 1 to 65535")}
			}
			if err := bpf.CheckLifetime(cfg.Lifetimes.Established); err != nil {
				return usageError{fmt.Errorf("--conntrack-tcp-established: %w", err)}
			}
			if err := bpf.CheckLifetime(cfg.Lifetimes.HalfClosed); err != nil {
				return usageError{fmt.Errorf("--conntrack-tcp-half-closed: %w", err)}
			}
			if err := checkFlowLogFlags(cmd.Flags(), cfg.FlowLog); err != nil {
				return usageError{err}
			}
			if err := settleHistoryFlags(cmd.Flags(), &cfg); err != nil {
				return usageError{err}
			}
			cfg.TrackPolicedOnly = track == "policed"
			cfg.GuardClusterIPs = guard == "enforce"
			cfg.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			kube.RouteLogs(cfg.Log)
			go limitMemory(cmd.Context())
			return node.Run(cmd.Context(), cfg)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Manifests, "manifests", "", "follow the manifests in this `folder`")
	flags.BoolVarP(&cfg.Recursive, "recursive", "R", false, "follow the subfolders of --manifests too")
	flags.StringVar(&cfg.Kubeconfig, "kubeconfig", "", "follow the cluster in this `file` (default: the cluster that the agent runs in)")
	flags.StringVar(&cfg.Node, "node", cfg.Node, "this node's `name`")
	flags.StringVar(&cfg.Socket, "socket", cfg.Socket, "serve gRPC on this Unix socket")
	flags.TextVar(&cfg.Listen, "listen", cfg.Listen, "serve gRPC on this `IP:PORT` too, to callers with the token or a certificate")
	flags.StringVar(&cfg.TokenFile, "token-file", "", "demand the token in this `file`, which is enough on loopback")
	flags.StringVar(&cfg.TLSCert, "tls-cert", "", "the agent's certificate `file`")
	flags.StringVar(&cfg.TLSKey, "tls-key", "", "its private key `file`")
	flags.StringVar(&cfg.TLSCA, "tls-ca", "", "`file` of the CA that signs the callers' certificates")
	flags.BoolVar(&cfg.CapturePayloads, "capture-payloads", false, "let root on the socket, and callers with the payload token, capture more than headers")
	flags.StringVar(&cfg.PayloadTokenFile, "payload-token-file", cfg.PayloadTokenFile, "the `file` of that token")
	flags.StringVar(&cfg.HTTPListen, "http-listen", "", "serve /healthz, /readyz and /metrics on this `HOST:PORT`")
	flags.BoolVar(&cfg.Audit, "audit", false, "report what policy would drop on this node, and let it pass")
	flags.BoolVar(&cfg.Observe, "observe", false, "like --audit, with programs that cannot drop or redirect a packet")
	flags.StringVar(&cfg.DaemonSet, "daemonset", "", "with --observe: remove the hooks on exit, unless the DaemonSet of this `name` now enforces")
	flags.BoolVar(&cfg.AuditPodLabels, "audit-pod-labels", false, "let the audit label count on Pods, which lets their authors lift NetworkPolicy")
	flags.StringVar(&track, "track", "all", "the `Pods` that get conntrack entries: all or policed")
	flags.StringVar(&guard, "guard-cluster-ips", "audit", "the `mode` of the guard against ports that a ClusterIP does not declare: audit or enforce")
	flags.Uint16Var(&cfg.TunnelPort, "tunnel-port", cfg.TunnelPort, "UDP `port` of the overlay, the same on every node")
	flags.Uint32Var(&cfg.ConntrackEntries, "conntrack-entries", 0, "size of policy_ct_map (default: one for each 64 KiB of memory, from 262144 to 2097152)")
	flags.DurationVar(&cfg.Lifetimes.Established, "conntrack-tcp-established", cfg.Lifetimes.Established, "how long an established TCP connection may idle")
	flags.DurationVar(&cfg.Lifetimes.HalfClosed, "conntrack-tcp-half-closed", cfg.Lifetimes.HalfClosed, "how long a half-closed TCP connection may idle")
	flags.Uint32Var(&cfg.FragmentEntries, "fragment-entries", 0, "size of ipv4_frag_map, and of ipv6_frag_map (default 4096)")
	flags.Uint32Var(&cfg.EventRate, "event-rate", cfg.EventRate, "drop events a second, and as many for new flows, for each hook of a Pod on each CPU")
	flags.BoolVar(&cfg.IgnoreKernelDrops, "ignore-kernel-drops", false, "do not watch for the Pods' packets that the kernel itself drops")
	flags.BoolVar(&cfg.IgnoreDNS, "ignore-dns", false, "do not read the Pods' DNS lookups, which name addresses and show failed lookups")
	flags.StringSliceVar(&cfg.RouterNamespaces, "router-namespaces", nil, "`namespaces` whose Pods may send from any address")
	addFlowLogFlags(flags, &cfg.FlowLog)
	addHistoryFlags(flags, &cfg.History)
	addPinDirFlag(cmd, &cfg.PinDir)
	return cmd
}

func newUninstallCommand() *cobra.Command {
	var pinDir, historyDir string
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Detach the hooks and delete their maps",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if err := node.Uninstall(pinDir); err != nil {
				return err
			}
			return node.RemoveHistory(historyDir)
		},
	}
	cmd.Flags().StringVar(&historyDir, "history-dir", os.Getenv(install.HistoryDirVariable), "also delete the history in this `folder`; $"+install.HistoryDirVariable+" sets the default")
	addPinDirFlag(cmd, &pinDir)
	return cmd
}

func addPinDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "pin-dir", cmp.Or(os.Getenv(install.PinDirVariable), node.DefaultConfig().PinDir),
		"`folder` on a BPF file system that holds the pinned maps and links; $"+install.PinDirVariable+" sets the default")
}

func addFlowLogFlags(flags *pflag.FlagSet, cfg *node.FlowLog) {
	flags.StringVar(&cfg.Path, "flow-log", "", "append events to this `file`, as JSON lines")
	flags.StringArrayVar(&cfg.Filters, "flow-log-filter", nil, "log only the events that match this `expression`, such as verdict=drop (repeatable)")
	flags.Uint32Var(&cfg.MiB, "flow-log-size", cfg.MiB, "rotate the flow log before it exceeds this many `MiB`")
	flags.Uint16Var(&cfg.Files, "flow-log-files", cfg.Files, "keep this `number` of flow log files, the current one included")
	flags.StringVar(&cfg.OTLP.URL, "otlp-url", "", "send the flow log's events to the OpenTelemetry collector at this OTLP/HTTP `URL`, with or without a file")
	flags.StringVar(&cfg.OTLP.HeadersFile, "otlp-headers-file", "", "send it the headers in this `file`, a \"Name: value\" on each line")
	flags.StringVar(&cfg.OTLP.CAFile, "otlp-ca-file", "", "`file` of the CA that signs its certificate")
}

func checkFlowLogFlags(flags *pflag.FlagSet, cfg node.FlowLog) error {
	for _, name := range []string{"flow-log-size", "flow-log-files"} {
		if cfg.Path == "" && flags.Changed(name) {
			return fmt.Errorf("--%s needs --flow-log to name the file", name)
		}
	}
	switch {
	case cfg.Path+cfg.OTLP.URL == "" && flags.Changed("flow-log-filter"):
		return errors.New("--flow-log-filter needs --flow-log to name the file, or --otlp-url a collector")
	case cfg.OTLP.URL != "":
		if err := cfg.OTLP.Check(); err != nil {
			return fmt.Errorf("--otlp-url: %w", err)
		}
	case cfg.OTLP != node.OTLP{}:
		return errors.New("--otlp-headers-file and --otlp-ca-file need --otlp-url to name the collector")
	}
	if cfg.MiB == 0 {
		return errors.New("--flow-log-size is 0: use 1 MiB or more")
	}
	if cfg.Files < 2 {
		return fmt.Errorf("--flow-log-files is %d: use 2 or more, or rotating would delete the newest lines", cfg.Files)
	}
	if _, err := event.ParseFilter(cfg.Filters...); err != nil {
		return fmt.Errorf("--flow-log-filter: %w", err)
	}
	return nil
}
