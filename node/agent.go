//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/health"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/mapview"
	"github.com/juneau-top/juneau-top/node/internal/attach"
	"github.com/juneau-top/juneau-top/node/internal/diagnose"
	"github.com/juneau-top/juneau-top/node/internal/dns"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
	"github.com/juneau-top/juneau-top/node/internal/flowcount"
	"github.com/juneau-top/juneau-top/node/internal/flowlog"
	"github.com/juneau-top/juneau-top/node/internal/kubelet"
	"github.com/juneau-top/juneau-top/node/internal/metrics"
	"github.com/juneau-top/juneau-top/node/internal/names"
	"github.com/juneau-top/juneau-top/node/internal/server"
	"github.com/juneau-top/juneau-top/node/internal/source"
	"github.com/juneau-top/juneau-top/node/internal/store"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
	"github.com/juneau-top/juneau-top/node/internal/veth"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

// Run enforces and serves until ctx ends. The hooks and their maps stay behind,
// and go on enforcing until the next agent adopts them or Uninstall is called.
// Only an observer with a Config.DaemonSet removes them itself.
func Run(ctx context.Context, cfg Config) (err error) {
	objects, err := openSource(cfg)
	if err != nil {
		return err
	}
	unlock, err := lockPins(cfg.PinDir)
	if err != nil {
		return err
	}
	defer unlock()
	if cfg.Observe {
		if err := checkObservable(cfg); err != nil {
			return err
		}
		if cfg.DaemonSet != "" {
			var stop func() error
			if stop, err = observe(ctx, cfg); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, stop()) }()
		}
	}

	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return fmt.Errorf("read the size of the node's memory: %w", err)
	}
	cfg.ConntrackEntries = cmp.Or(cfg.ConntrackEntries, bpf.ConntrackEntriesFor(system.Totalram*uint64(system.Unit)))
	dp, err := bpf.Load(bpf.Options{PinDir: cfg.PinDir, ConntrackEntries: cfg.ConntrackEntries, FragmentEntries: cfg.FragmentEntries, Lifetimes: cfg.Lifetimes, Observe: cfg.Observe, IgnoreDNS: cfg.IgnoreDNS, Log: cfg.Log})
	if err != nil {
		return err
	}
	defer dp.Close()

	watcher, watcherErr := loadWatcher(cfg, dp)
	if watcher != nil {
		defer watcher.Close()
	}

	a, err := newAgent(cfg, dp, watcher)
	if err != nil {
		return err
	}
	defer a.Pipeline.Close()
	if a.DNS != nil {
		defer a.DNS.Close()
	}
	a.warnOfWatcher(noKernelDrops, watcherErr)
	return a.run(ctx, objects)
}

func openSource(cfg Config) (source.Source, error) {
	if cfg.Manifests != "" {
		return source.Folder{Path: cfg.Manifests, Recursive: cfg.Recursive}, nil
	}
	config, err := kube.Config(cfg.Kubeconfig)
	if err != nil {
		return nil, err
	}
	return source.NewCluster(config, cfg.Node, cfg.Log)
}

// agent is the parts of a running node.
type agent struct {
	server.Server

	cfg     Config
	health  *health.Server
	metrics *metrics.Metrics
	// store is nil if the node keeps no history on disk.
	store  *store.Store
	probes *kubelet.Probes
	// publisher is nil unless the node enforces on a cluster.
	publisher *kubelet.Publisher
	// podOf names the Pod of an endpoint, until a while after it has left.
	podOf func(endpoint uint32) string

	// wake tells the reconciler that the pending updates or the links have changed.
	wake    chan struct{}
	mu      sync.Mutex
	pending []arrival
	// applied is the latest update that is in force, without its objects.
	applied    atomic.Pointer[source.Update]
	interfaces veth.Cache
	// listErr is set while the interfaces cannot be listed.
	listErr atomic.Pointer[error]
}

func newAgent(cfg Config, dp *bpf.Datapath, watcher *bpf.Watcher) (*agent, error) {
	a := &agent{cfg: cfg, health: health.NewServer(), wake: make(chan struct{}, 1)}
	a.Node, a.Datapath, a.Watcher = cfg.Node, dp, watcher
	a.Payloads = server.Payloads{Allowed: cfg.CapturePayloads, TokenFile: cfg.PayloadTokenFile}
	a.health.Shutdown() // until the objects are in force
	a.applied.Store(&source.Update{})
	a.Source = a.inputs
	a.Sweeper = sweep.New(dp, a)

	hooks, err := attach.Open(dp, cfg.PinDir)
	if err != nil {
		return nil, err
	}
	hooks.Log = cfg.Log
	if a.Epochs, err = epoch.Open(dp, cfg.Log); err != nil {
		return nil, err
	}
	directory := names.New(a.Epochs.Current)
	if !cfg.IgnoreDNS {
		if a.DNS, err = dns.Open(dp); err != nil {
			return nil, err
		}
		directory.LookedUp = a.DNS.Name
	}
	a.podOf = directory.PodOf
	if a.Enforcer, err = enforce.New(enforce.Config{
		Node: cfg.Node, Datapath: dp, Hooks: hooks, Epochs: a.Epochs, Names: directory, Watcher: watcher, Log: cfg.Log,
		Options: enforce.Options{
			TunnelPort: cfg.TunnelPort, EventRate: cfg.EventRate, TrackPolicedOnly: cfg.TrackPolicedOnly, RouterNamespaces: cfg.RouterNamespaces,
			GuardClusterIPs: cfg.GuardClusterIPs, Audit: cfg.Audit, AuditPodLabels: cfg.AuditPodLabels,
		},
	}); err != nil {
		return nil, err
	}
	if err := a.openProbes(); err != nil {
		return nil, err
	}
	if a.Maps, err = mapview.New(cfg.Node, dp, directory); err != nil {
		return nil, err
	}
	a.Flows = flowcount.New(flowcount.Config{Node: cfg.Node, Datapath: dp, Sweeper: a.Sweeper, Names: directory, View: a.Enforcer.View})
	faults := &diagnose.Diagnoser{Datapath: dp, Enforcer: a.Enforcer, Engines: &a.Engines, Log: cfg.Log}
	if a.Pipeline, err = pipeline.New(pipeline.Config{Node: cfg.Node, Datapath: dp, Names: directory, Watcher: watcher, Diagnose: faults.Diagnose}); err != nil {
		return nil, err
	}
	if log := cfg.FlowLog; log.Path != "" {
		a.FlowLog = flowlog.New(flowlog.Config{Node: cfg.Node, Path: log.Path, MaxSize: int64(log.MiB) << 20, Files: int(log.Files), Log: cfg.Log})
	}
	a.openHistory()
	if err := a.openSender(); err != nil {
		return nil, err
	}
	if a.OTLP, err = newExporter(cfg); err != nil {
		return nil, err
	}
	a.metrics = metrics.New(metrics.Sources{Status: a.Status, Totals: a.Enforcer.Totals.Read, KernelDrops: a.Pipeline.KernelDrops, Outcomes: dp.ReadOutcomes, DNS: a.DNS, Ready: func() bool { return a.ready() == nil }})
	return a, nil
}

func (a *agent) run(ctx context.Context, objects source.Source) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.serveSocket(ctx) })
	group.Go(func() error { return a.serveTCP(ctx) })
	group.Go(func() error { return a.serveHTTP(ctx) })
	group.Go(func() error { return a.logFlows(ctx) })
	group.Go(func() error { return a.exportFlows(ctx) })
	group.Go(func() error { return objects.Follow(ctx, a.enqueue) })
	// Also while the objects cannot be read, so that expired flows do not linger.
	group.Go(func() error { a.Sweeper.Run(ctx, a.cfg.Log); return nil })
	group.Go(func() error { return a.interfaces.Watch(ctx, a.nudge) })
	group.Go(func() error { a.WatchBackends(ctx); return nil })
	a.runProbes(ctx, group)
	group.Go(func() error {
		a.reconcile(ctx, func() {
			if err := a.Flows.Begin(); err != nil {
				a.cfg.Log.Error("count flows", "error", err)
			}
			// Until now, events had no names, and no Pod counted as gone.
			group.Go(func() error { return a.Pipeline.Run(ctx) })
			if a.DNS != nil {
				group.Go(func() error { return a.DNS.Run(ctx, a.podOf, a.Pipeline.ReportLookup) })
			}
			group.Go(func() error { a.Flows.Run(ctx, a.cfg.Log); return nil })
			group.Go(func() error { a.ship(ctx, a.record); return nil })
			a.attachWatcher()
			a.Sweeper.Hasten()
			a.health.Resume()
		})
		return nil
	})
	return group.Wait()
}

// Gone implements sweep.Endpoints.
func (a *agent) Gone() func(uint32) bool { return a.Enforcer.State().Gone }
