package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/install/version"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

func newRootCommand() *cobra.Command {
	t := &target{}
	p := &past{target: t}
	root := &cobra.Command{
		Use:   "juneau-top",
		Short: "See why a packet was dropped",
		Long: `juneau-top shows the hooks that a packet crossed, the rule that decided, the
conntrack entries it left and the policy epoch it was judged under.
Without a command it opens the console.`,
		Version:           version.Current().String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		RunE:              func(cmd *cobra.Command, _ []string) error { return runConsole(cmd.Context(), p) },
		PersistentPreRunE: t.checkScope,
	}
	t.addFlags(root)
	p.addFlags(root)
	root.AddCommand(
		newCheckCommand(),
		newExplainCommand(t),
		newDescribeCommand(t),
		newMatrixCommand(t),
		newPreviewCommand(t),
		newSuggestCommand(t),
		newTraceCommand(t),
		newEventsCommand(t),
		newFlowsCommand(t),
		newChangesCommand(t),
		newBPFCommand(t),
		newStatusCommand(t),
		newRecordCommand(t),
		newReplayCommand(t),
		newLabCommand(t),
		newDemoCommand(t),
		newVersionCommand(t),
	)
	addCompletions(root, t)
	return root
}

// exitStatus is an error that ends the program with that status and no message.
type exitStatus int

const (
	exitDone exitStatus = iota
	exitFailed
	exitUsage
	// exitUnexpected says that a verdict differs from --expect.
	exitUnexpected
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// statusError is an error with an exit status other than exitFailed.
type statusError struct {
	error
	status exitStatus
}

func (e statusError) Unwrap() error { return e.error }

// usageError marks err as a fault in the command line.
func usageError(err error) error { return statusError{err, exitUsage} }

func usagef(format string, args ...any) error { return usageError(fmt.Errorf(format, args...)) }

// run executes a command line, and reports its error as one line on stderr.
func run(ctx context.Context, root *cobra.Command, args []string) exitStatus {
	started := false
	prepare(root, &started)
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	if status, silent := errors.AsType[exitStatus](err); silent {
		return status
	}
	status, message := exitFailed, err.Error()
	switch marked, ok := errors.AsType[statusError](err); {
	case ok:
		status = marked.status
	case client.IsBadRequest(err):
		status = exitUsage
	case !started:
		status = exitUsage
		message += fmt.Sprintf(" (see '%s --help')", cmd.CommandPath())
	case ctx.Err() != nil:
		message = "interrupted"
	}
	fmt.Fprintf(root.ErrOrStderr(), "%s: %s\n", root.Name(), text.Line(message))
	return status
}

// prepare makes wrong usage recognisable: cobra's own errors have no type, but
// they all come before a command starts. It also has commands that take
// subcommands refuse an unknown one, where cobra would print help and succeed.
func prepare(cmd *cobra.Command, started *bool) {
	if cmd.HasSubCommands() {
		cmd.Args = knownSubcommand
		if !cmd.Runnable() {
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
	if runE := cmd.RunE; runE != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return runE(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		prepare(sub, started)
	}
}

func knownSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return usageError(nearest.Unknown("command", args[0], names))
}

// notice prints one line on stderr.
func notice(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), text.Line(fmt.Sprintf(format, args...)))
}

// answers warns of the nodes that failed and returns the others' results. It
// fails only if no node answered.
func answers[T any](cmd *cobra.Command, results client.Results[T]) (client.Results[T], error) {
	if err := results.Err(); err != nil {
		return nil, err
	}
	for _, failure := range results.Failures() {
		notice(cmd, "warning: %v", failure)
	}
	return results.Answers(), nil
}
