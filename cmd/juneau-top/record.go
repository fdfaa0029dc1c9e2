package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

type recordFlags struct {
	recorder recording.Recorder
	pairs    []string
	force    bool
}

func newRecordCommand(t *target) *cobra.Command {
	var f recordFlags
	cmd := &cobra.Command{
		Use:   "record FILE",
		Short: "Save events, policy and map snapshots, to replay anywhere",
		Long: `Save all that the console shows: the nodes' events, those that they have kept
included, their status, epochs, Pods, objects and rule hits, and snapshots of their
maps. A packet's every step is saved only for the pairs given with --trace.
Ctrl-C ends the recording cleanly. Open it with 'juneau-top replay FILE'.`,
		Example: `  juneau-top record incident.jrec --duration 1m
  juneau-top record incident.jrec --trace shop/batch,shop/db --trace any,shop/api`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, t, args[0]) },
	}
	flags := cmd.Flags()
	flags.DurationVar(&f.recorder.Duration, "duration", 0, "stop after this long (default: at Ctrl-C)")
	flags.DurationVar(&f.recorder.Interval, "interval", 5*time.Second, "time between snapshots of the maps")
	flags.Uint32Var(&f.recorder.Rows, "limit", 4096, "most `rows` in a snapshot of one map of one node; 0 for all")
	flags.StringArrayVar(&f.pairs, "trace", nil, "save every step between `SRC,DST`: each a Pod, an address or \"any\" (repeatable)")
	flags.BoolVar(&f.force, "force", false, "overwrite FILE if it exists")
	return cmd
}

func (f *recordFlags) check() error {
	if f.recorder.Duration < 0 {
		return usagef("--duration %v is negative", f.recorder.Duration)
	}
	if least := 100 * time.Millisecond; f.recorder.Interval < least {
		return usagef("--interval %v: use %v or more", f.recorder.Interval, least)
	}
	for _, pair := range f.pairs {
		if from, to, _ := strings.Cut(pair, ","); from == "" || to == "" || strings.Contains(to, ",") {
			return usagef("--trace %q: use SRC,DST, such as shop/batch,shop/db or any,shop/db", pair)
		}
	}
	return nil
}

func (f *recordFlags) run(cmd *cobra.Command, t *target, path string) error {
	if err := f.check(); err != nil {
		return err
	}
	ctx := cmd.Context()
	cluster, err := t.survey(cmd)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := cluster.Check(ctx); err != nil {
		return err
	}
	r := f.recorder
	r.Cluster, r.Notify = cluster, notifier(cmd)
	for _, pair := range f.pairs {
		selector, err := cluster.Resolve(ctx, client.Selector{Flow: parsePair(pair)})
		if err != nil {
			return fmt.Errorf("--trace %s: %w", pair, err)
		}
		r.Traces = append(r.Traces, selector)
	}

	file, err := createRecording(path, f.force)
	if err != nil {
		return err
	}
	if r.Duration > 0 {
		notice(cmd, "recording %s to %s for %v", cluster.Name(), path, r.Duration)
	} else {
		notice(cmd, "recording %s to %s: end it with Ctrl-C", cluster.Name(), path)
	}
	tally, err := r.Run(ctx, file)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	notice(cmd, "recorded %v: %d events, %d traced steps, %d lost. Open it with 'juneau-top replay %s'",
		tally.Length.Round(100*time.Millisecond), tally.Events, tally.Steps, tally.Lost, path)
	return nil
}

func createRecording(path string, force bool) (*os.File, error) {
	mode := os.O_EXCL
	if force {
		mode = os.O_TRUNC
	}
	// Others must be able to read a file that root has recorded.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s exists: name another file, or pass --force to overwrite it", path)
	}
	return file, err
}

// parsePair reads SRC,DST, of which each is a Pod, an address or "any".
func parsePair(pair string) flow.Flow {
	end := func(name string) flow.End {
		if addr, err := netip.ParseAddr(name); err == nil || name == "any" {
			return flow.End{Addr: addr.Unmap()}
		}
		return flow.End{Pod: policy.PodName(name)}
	}
	from, to, _ := strings.Cut(pair, ",")
	return flow.Flow{From: end(from), To: end(to), Protocol: policy.AnyProtocol}
}
