//go:build linux

package node

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
)

const noKernelDrops = "the kernel's own drops are not reported"

// loadWatcher returns the drop watcher, or nil if it is turned off or cannot be loaded. The agent works without one.
func loadWatcher(cfg Config, dp *bpf.Datapath) (watcher *bpf.Watcher, err error) {
	if !cfg.IgnoreKernelDrops {
		watcher, err = dp.LoadWatcher()
	}
	return watcher, err
}

// attachWatcher starts the drop watcher, if there is one.
func (a *agent) attachWatcher() {
	if a.Watcher == nil {
		return
	}
	if err := a.Watcher.Attach(); err != nil {
		a.warnOfWatcher(noKernelDrops, err)
		return
	}
	a.Watching.Store(true)
	if err := a.Watcher.AcceptQueueLimit(); err != nil {
		a.cfg.Log.Info("a SYN that meets a full accept queue is not reported", "error", err)
	}
}

// warnOfWatcher has the log and the status say what is missing, unless err is nil.
func (a *agent) warnOfWatcher(missing string, err error) {
	if err == nil {
		return
	}
	a.cfg.Log.Warn(missing, "error", err)
	a.WatcherProblem.Store(&nodev1.Problem{Object: "drop watcher", Message: missing + ": " + err.Error(), Warning: true})
}
