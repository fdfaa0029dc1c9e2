//go:build linux

// Command juneau-cni is a chained CNI plugin, and its own installer.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/containernetworking/cni/pkg/skel"
	spec "github.com/containernetworking/cni/pkg/version"
	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cni/installer"
	"github.com/juneau-top/juneau-top/internal/cni/plugin"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/install/version"
)

// The main thread stands for the process in /proc, so no other goroutine may
// take it into a Pod's namespace.
func init() { runtime.LockOSThread() }

func main() {
	if os.Getenv("CNI_COMMAND") != "" {
		skel.PluginMainFuncs(plugin.Funcs(os.Stdout, os.Stderr), spec.All, "")
		return
	}
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	started := false
	in := &installer.Installer{Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	root := &cobra.Command{
		Use:   "juneau-cni",
		Short: "Hold each Pod's start until its policy is in force",
		Long: "juneau-cni is a chained CNI plugin that holds each Pod's start until its policy is in force.\n" +
			"The container runtime runs it with CNI_COMMAND set. The commands below install and remove it.",
		Version:           version.Current().String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRun:  func(*cobra.Command, []string) { started = true },
	}
	root.PersistentFlags().StringVar(&in.BinDir, "bin-dir", "/opt/cni/bin", "the runtime's `folder` of CNI plugins")
	root.PersistentFlags().StringVar(&in.ConfDir, "conf-dir", "/etc/cni/net.d", "the runtime's `folder` of network configurations")
	root.AddCommand(newInstallCommand(in), newUninstallCommand(in), version.NewCommand())

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "juneau-cni:", err)
	if !started {
		return 2
	}
	return 1
}

func newInstallCommand(in *installer.Installer) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Add the plugin to the node's network, and keep it there until stopped",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return in.Run(cmd.Context(), "/proc/self/exe") },
	}
	cmd.Flags().StringVar(&in.Socket, "socket", "", "the `path` of the agent's socket on the node, if not "+install.Socket)
	cmd.Flags().StringVar(&in.Agent, "agent-binary", "", "also copy this juneau-node `file` to the folder of plugins, for break glass")
	return cmd
}

func newUninstallCommand(in *installer.Installer) *cobra.Command {
	var removeBinary bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take the plugin out of the node's network, once install has been stopped",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return in.Uninstall(removeBinary) },
	}
	cmd.Flags().BoolVar(&removeBinary, "remove-binary", false, "remove the binary too: only once every Pod that it started is gone")
	return cmd
}
