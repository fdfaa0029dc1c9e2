//go:build linux

// Package installer keeps juneau-cni in a node's CNI configuration.
package installer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
)

const (
	listExtension = ".conflist"
	// standInSuffix replaces the extension of a plain configuration, which cannot
	// hold a chain, to name the conflist that stands in for it. A dash sorts
	// before a dot, so the runtime takes that one and the original stays as it is.
	standInSuffix = "-with-" + pluginType + listExtension

	// rescanInterval catches what the watch cannot: a folder that is made later,
	// a change behind a symbolic link, a binary that is removed.
	rescanInterval = 2 * time.Second
)

var errNoNetwork = errors.New("the folder has no network configuration: the primary CNI has not written one yet, or the runtime reads another folder")

// Installer names the folders of a node's container runtime.
type Installer struct {
	BinDir, ConfDir string
	// Socket is the agent's, if it is not at the usual path.
	Socket string
	// Agent, if set, is a juneau-node to leave beside the plugin. With it, an
	// operator who has only a shell on the node can switch to audit mode.
	Agent string
	Log   *slog.Logger
}

func (in Installer) binary() string { return filepath.Join(in.BinDir, pluginType) }

func (in Installer) agentBinary() string { return filepath.Join(in.BinDir, "juneau-node") }

// Run installs executable as the plugin and keeps it in the configuration that
// the runtime uses. When ctx ends it leaves both in place, so that no Pod starts
// unprotected during an upgrade. Only a first installation waits for the agent.
// The agent hears of every problem, and shows it in its status.
func (in Installer) Run(ctx context.Context, executable string) error {
	conn, err := in.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := in.prepare(ctx, conn, executable); err != nil {
		report(ctx, conn, err.Error())
		return err
	}
	if ctx.Err() != nil {
		return nil
	}
	problems := make(chan string, 1)
	var reporting sync.WaitGroup
	reporting.Go(func() { keepReporting(ctx, conn, problems) })
	defer reporting.Wait()
	defer close(problems)
	in.keep(ctx, executable, func(problem string) {
		// Only the latest counts, so a slow agent holds up no edit.
		select {
		case <-problems:
		default:
		}
		problems <- problem
	})
	return nil
}

// prepare does all that comes before the first edit of a configuration.
func (in Installer) prepare(ctx context.Context, conn *grpc.ClientConn, executable string) error {
	if err := in.installBinary(executable); err != nil {
		return err
	}
	if in.Agent != "" {
		// Pods can do without this copy, and not without what follows.
		if err := copyExecutable(in.Agent, in.agentBinary()); err != nil {
			in.Log.Warn("cannot leave juneau-node on the node for break glass", "path", in.agentBinary(), "error", err)
		} else {
			in.Log.Info("installed juneau-node for break glass", "path", in.agentBinary())
		}
	}
	return in.awaitFirstAgent(ctx, conn)
}

// keep reconciles after every change until ctx ends, and tells what problem is left each time.
func (in Installer) keep(ctx context.Context, executable string, tell func(problem string)) {
	var events <-chan fsnotify.Event
	var overflows <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		in.Log.Warn("cannot watch the configuration: polling it", "every", rescanInterval, "error", err)
	} else {
		defer watcher.Close()
		events, overflows = watcher.Events, watcher.Errors
	}
	rescan := time.NewTicker(rescanInterval)
	defer rescan.Stop()

	var (
		logged   string
		rewrites rewrites
	)
	for {
		if watcher != nil {
			_ = watcher.Add(in.ConfDir) // The rescan covers for it, and tries again.
		}
		live, wrote, err := in.reconcile(executable)
		pause := rewrites.note(time.Now(), wrote)
		problem := ""
		if err := cmp.Or(rewrites.conflict(live), err, in.checkBinDir(live)); err != nil {
			problem = err.Error()
		}
		if problem != "" && problem != logged {
			in.Log.Warn("new Pods may start before their policy is in force", "folder", in.ConfDir, "cause", problem)
		}
		logged = problem
		tell(problem)
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		if !wait(ctx, events, overflows, rescan.C) {
			return
		}
	}
}

// wait blocks until there is a reason to look again, or reports that ctx has ended.
func wait(ctx context.Context, events <-chan fsnotify.Event, overflows <-chan error, rescan <-chan time.Time) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case event := <-events:
			// Heeding temporary files would make a write that keeps failing spin.
			if !isConfiguration(event.Name) {
				continue
			}
		case <-overflows: // Whatever was missed, looking again makes up for it.
		case <-rescan:
		}
		return true
	}
}

func (in Installer) installBinary(executable string) error {
	if err := copyExecutable(executable, in.binary()); err != nil {
		return fmt.Errorf("install %s: %w", in.binary(), err)
	}
	in.Log.Info("installed the plugin", "path", in.binary())
	return nil
}

// reconcile puts the plugin into the first configuration that can take it. It returns
// the file that holds the plugin, if one does, and whether that had to be written.
func (in Installer) reconcile(executable string) (live string, wrote bool, err error) {
	// A binary that differs is left alone: it is a newer installer's.
	if _, err := os.Stat(in.binary()); errors.Is(err, fs.ErrNotExist) {
		if err := in.installBinary(executable); err != nil {
			return "", false, err
		}
	}
	originals, standIns, err := in.list()
	if err != nil {
		return "", false, err
	}
	var errs []error
	if len(originals) == 0 {
		errs = append(errs, errNoNetwork)
	}
	for _, path := range originals {
		if wrote, err = in.chainInto(path); err == nil {
			live = targetOf(path)
			break
		}
		errs = append(errs, fmt.Errorf("%s is left as it is: %w", filepath.Base(path), err))
		// CRI-O goes on to the next file. That may be a network which should not have
		// the plugin, so it is spared while this one may be half written.
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()).Abs() < rescanInterval {
			break
		}
	}
	// A stand-in lasts as long as its original, even behind another file: Multus may delegate to it.
	for _, standIn := range standIns {
		i := slices.IndexFunc(originals, func(path string) bool { return targetOf(path) == standIn })
		if i < 0 {
			errs = append(errs, in.remove(standIn))
		} else if live != "" && standIn > live {
			_, err := in.chainInto(originals[i])
			errs = append(errs, err)
		}
	}
	return live, wrote, errors.Join(errs...)
}

// targetOf returns the file that is to hold the plugin for a configuration: itself, or its stand-in.
func targetOf(path string) string {
	if filepath.Ext(path) == listExtension || isThinMultus(path) {
		return path
	}
	return standInOf(path)
}

func standInOf(path string) string {
	return strings.TrimSuffix(path, filepath.Ext(path)) + standInSuffix
}

// chainInto adds the plugin to a configuration, and reports whether that took a write.
func (in Installer) chainInto(path string) (bool, error) {
	target := targetOf(path)
	wrote, err := derive(path, target, func(data, old []byte) (_ []byte, err error) {
		if target != path {
			if data, err = wrap(data, old); err != nil {
				return nil, err
			}
		} else if filepath.Ext(path) != listExtension {
			return chainDelegate(data, in.Socket)
		}
		return chain(data, in.Socket)
	})
	if wrote {
		in.Log.Info("added the plugin to the network", "path", target)
	}
	return wrote, err
}

// checkBinDir returns an error if the first plugin of a configuration is not beside
// this one. The runtime has it somewhere, so it may not look in BinDir at all.
func (in Installer) checkBinDir(path string) error {
	var network list
	data, _ := os.ReadFile(path) // What cannot be read names no plugin.
	first := typeOf(data)
	if json.Unmarshal(data, &network) == nil && len(network.Plugins) > 0 {
		first = typeOf(network.Plugins[0])
	}
	if _, err := os.Lstat(filepath.Join(in.BinDir, first)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s runs %q, which is not in the folder of plugins: the runtime may look for plugins in another folder", filepath.Base(path), first)
	}
	return nil
}

// list returns the paths of the configurations, in the order in which runtimes try them.
func (in Installer) list() (originals, standIns []string, err error) {
	paths, err := in.files()
	if err != nil {
		return nil, nil, err
	}
	for _, path := range paths {
		switch {
		case !isConfiguration(path):
		case strings.HasSuffix(path, standInSuffix):
			standIns = append(standIns, path)
		default:
			originals = append(originals, path)
		}
	}
	return originals, standIns, nil
}

func isConfiguration(path string) bool {
	return slices.Contains([]string{listExtension, ".conf", ".json"}, filepath.Ext(path))
}

func (in Installer) remove(paths ...string) error {
	var errs []error
	for _, path := range paths {
		if err := os.Remove(path); err == nil {
			in.Log.Info("removed", "path", path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
