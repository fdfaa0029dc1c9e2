//go:build linux

// Package installer keeps juneau-cni in a node's CNI configuration.
package installer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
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

var errNoNetwork = errors.New("no network configuration yet: waiting for the primary CNI")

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
func (in Installer) Run(ctx context.Context, executable string) error {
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
	if err := in.awaitFirstAgent(ctx); err != nil || ctx.Err() != nil {
		return err
	}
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

	var reported string
	for {
		if watcher != nil {
			_ = watcher.Add(in.ConfDir) // The rescan covers for it, and tries again.
		}
		problem := ""
		if err := in.reconcile(executable); err != nil {
			problem = err.Error()
		}
		if problem != "" && problem != reported {
			in.Log.Warn("new Pods may start before their policy is in force", "folder", in.ConfDir, "cause", problem)
		}
		reported = problem
		if !wait(ctx, events, overflows, rescan.C) {
			return nil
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

func (in Installer) reconcile(executable string) error {
	// A binary that differs is left alone: it is a newer installer's.
	if _, err := os.Stat(in.binary()); errors.Is(err, fs.ErrNotExist) {
		if err := in.installBinary(executable); err != nil {
			return err
		}
	}
	originals, standIns, err := in.list()
	if err != nil {
		return err
	}
	var errs []error
	if len(originals) == 0 {
		errs = append(errs, errNoNetwork)
	}
	for _, path := range originals {
		target, err := in.chainInto(path)
		standIns = slices.DeleteFunc(standIns, func(s string) bool { return s == target })
		if err == nil {
			break
		}
		errs = append(errs, fmt.Errorf("%s is left as it is: %w", filepath.Base(path), err))
		// CRI-O goes on to the next file. That may be a network which should not have
		// the plugin, so it is spared while this one may be half written.
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()).Abs() < rescanInterval {
			break
		}
	}
	return errors.Join(append(errs, in.remove(standIns...))...)
}

// chainInto adds the plugin to a configuration, and returns the file that is to hold it.
func (in Installer) chainInto(path string) (string, error) {
	target, extension := path, filepath.Ext(path)
	if extension != listExtension {
		target = strings.TrimSuffix(path, extension) + standInSuffix
	}
	wrote, err := derive(path, target, func(data []byte) (_ []byte, err error) {
		if target != path {
			if data, err = wrap(data); err != nil {
				return nil, err
			}
		}
		return chain(data, in.Socket)
	})
	if wrote {
		in.Log.Info("added the plugin to the network", "path", target)
	}
	return target, err
}

// Uninstall takes the plugin out of every configuration, and removes juneau-node.
// The plugin's binary stays unless removeBinary is set: a runtime may delete a Pod
// with the chain that created it, and cannot while a plugin of that chain is missing.
func (in Installer) Uninstall(removeBinary bool) error {
	originals, standIns, err := in.list()
	if err != nil {
		return err
	}
	errs := []error{in.remove(standIns...), in.remove(in.marker(), in.agentBinary())}
	for _, path := range originals {
		wrote, err := derive(path, path, func(data []byte) ([]byte, error) {
			if filepath.Ext(path) != listExtension || !bytes.Contains(data, []byte(pluginType)) {
				return data, nil
			}
			return unchain(data)
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("take the plugin out of %s: %w", path, err))
		} else if wrote {
			in.Log.Info("took the plugin out of the network", "path", path)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if removeBinary {
		return in.remove(in.binary())
	}
	if _, err := os.Stat(in.binary()); err == nil {
		in.Log.Info("kept the binary, which deleting the running Pods may need", "path", in.binary())
	}
	return nil
}

// list returns the paths of the configurations, in the order in which runtimes try them.
func (in Installer) list() (originals, standIns []string, err error) {
	files, err := os.ReadDir(in.ConfDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for _, file := range files {
		switch path := filepath.Join(in.ConfDir, file.Name()); {
		case file.IsDir() || !isConfiguration(path):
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
