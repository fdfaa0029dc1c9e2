//go:build linux

// Package rig runs packets through the shipped programs with BPF_PROG_RUN, on
// maps that the real enforcer has written. It is for tests.
package rig

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/cilium/ebpf/ringbuf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/node/internal/attach"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
	"github.com/juneau-top/juneau-top/node/internal/names"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// TunnelPort is the rig's overlay port.
const TunnelPort = 8479

// Options is what a test may change about its node.
type Options struct {
	ConntrackEntries uint32
	Lifetimes        bpf.Lifetimes
	// MapEntries is as in enforce.Config.
	MapEntries map[string]int
	// Enforce takes an EventRate of zero for no limit. The rig sets TunnelPort and AuditPodLabels.
	Enforce enforce.Options
	// Untraced leaves the hooks as they run in production: packets may take a
	// lane, and a visit has steps only if it has an event.
	Untraced bool
	// Observe loads the programs that only observe.
	Observe bool
	// IgnoreDNS loads programs that copy no DNS messages.
	IgnoreDNS bool
	// Watch loads a drop watcher, which the test attaches.
	Watch bool
	// ReuseVeths keeps the veth of a Pod that leaves, for the next that comes. Attaching
	// and detaching a hook wait for the kernel, which adds up over hundreds of Pods.
	ReuseVeths bool
}

// Node is one node, in network and mount namespaces of its own. Its methods
// belong to one goroutine.
type Node struct {
	Name     string
	Datapath *bpf.Datapath
	Enforcer *enforce.Enforcer
	Epochs   *epoch.Log
	// Watcher is nil without Options.Watch.
	Watcher *bpf.Watcher

	tb     testing.TB
	opts   Options
	pinDir string
	thread chan func()
	// netns is the node's network namespace, and home the test's.
	netns, home netns.NsHandle
	names       *names.Directory
	ring        *ringbuf.Reader
	objects     []policy.Object
	links       []veth.Link
	// linksMade numbers the veths, which stay until the namespace ends.
	linksMade int
}

// New returns a node with no objects, which the test's end removes.
func New(tb testing.TB, name string, opts Options) *Node {
	tb.Helper()
	kerneltest.Require(tb)
	n := &Node{Name: name, tb: tb, opts: opts, pinDir: tb.TempDir(), thread: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good: the namespaces end with the thread
		for f := range n.thread {
			f()
		}
	}()
	tb.Cleanup(func() {
		n.stop()
		n.Do(func() error { return unix.Unmount(n.pinDir, unix.MNT_DETACH) })
		close(n.thread)
	})
	n.home = n.currentNetns()
	n.Do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return err
		}
		return unix.Mount("bpf", n.pinDir, "bpf", 0, "")
	})
	n.netns = n.currentNetns()
	n.Do(n.start)
	return n
}

// currentNetns opens the network namespace of Do's thread, until the test ends.
func (n *Node) currentNetns() (ns netns.NsHandle) {
	n.tb.Helper()
	n.Do(func() (err error) { ns, err = netns.Get(); return err })
	n.tb.Cleanup(func() { ns.Close() })
	return ns
}

// Lend has the node's failures go to a subtest, until that ends.
func (n *Node) Lend(tb testing.TB) {
	owner := n.tb
	n.tb = tb
	tb.Cleanup(func() { n.tb = owner })
}

// Do runs f inside the node's namespaces, and fails the test if f does.
func (n *Node) Do(f func() error) {
	n.tb.Helper()
	done := make(chan error)
	n.thread <- func() { done <- f() }
	n.check(<-done)
}

func (n *Node) check(err error) {
	n.tb.Helper()
	if err != nil {
		n.tb.Fatal(err)
	}
}

func (n *Node) start() (err error) {
	// Small tables are quick to make, and to go through.
	const flows, fragments = 4096, 512
	if n.Datapath, err = bpf.Load(bpf.Options{
		PinDir: n.pinDir, Observe: n.opts.Observe, IgnoreDNS: n.opts.IgnoreDNS, Lifetimes: n.opts.Lifetimes,
		ConntrackEntries: cmp.Or(n.opts.ConntrackEntries, flows), FragmentEntries: fragments,
	}); err != nil {
		return err
	}
	if n.opts.Watch {
		if n.Watcher, err = n.Datapath.LoadWatcher(); err != nil {
			return err
		}
	}
	log := slog.New(slog.DiscardHandler)
	if n.Epochs, err = epoch.Open(n.Datapath, log); err != nil {
		return err
	}
	hooks, err := attach.Open(n.Datapath, n.pinDir)
	if err != nil {
		return err
	}
	opts := n.opts.Enforce
	opts.TunnelPort, opts.AuditPodLabels, opts.EventRate = TunnelPort, true, cmp.Or(opts.EventRate, math.MaxUint32)
	n.names = names.New(n.Epochs.Current)
	if n.Enforcer, err = enforce.New(enforce.Config{
		Node: n.Name, Datapath: n.Datapath, Hooks: hooks, Epochs: n.Epochs, Names: n.names, Watcher: n.Watcher, Log: log, Options: opts, MapEntries: n.opts.MapEntries,
	}); err != nil {
		return err
	}
	if n.ring, err = ringbuf.NewReader(n.Datapath.EventRing); err != nil {
		return err
	}
	return n.armTrace()
}

// SetTraced overrides Options.Untraced from now on.
func (n *Node) SetTraced(traced bool) {
	n.tb.Helper()
	n.opts.Untraced = !traced
	n.check(n.armTrace())
}

// Traced reports whether every packet is traced, and so takes the full path.
func (n *Node) Traced() bool { return !n.opts.Untraced }

func (n *Node) armTrace() error {
	var armed uint32
	if n.Traced() {
		armed = 1 // The zero filter in the first slot matches every packet.
	}
	return n.Datapath.TraceArmedMap.Put(uint32(0), armed)
}

func (n *Node) stop() {
	if n.ring != nil {
		n.ring.Close()
	}
	if n.Watcher != nil {
		n.Watcher.Close()
	}
	if n.Datapath != nil {
		n.Datapath.Close()
	}
}

// SwitchMode does what juneau-node mode does.
func (n *Node) SwitchMode(audit bool) {
	n.tb.Helper()
	n.Do(func() error { return epoch.SwitchMode(n.pinDir, audit) })
}

// Restart replaces the enforcer with one that has only the pins to go by, and no
// objects until the next Apply.
func (n *Node) Restart() {
	n.tb.Helper()
	n.stop()
	n.Do(n.start)
}

// Resize is Restart with another size of policy_ct_map.
func (n *Node) Resize(conntrackEntries uint32) {
	n.tb.Helper()
	n.opts.ConntrackEntries = conntrackEntries
	n.Restart()
}

// Names returns what the enforcer has told of its numbers.
func (n *Node) Names() *names.Directory { return n.names }

// PinDir returns the folder of the pins, which only Do can see.
func (n *Node) PinDir() string { return n.pinDir }

// RestartAs is Restart with the programs that observe, or those that enforce.
func (n *Node) RestartAs(observe bool) {
	n.tb.Helper()
	n.opts.Observe = observe
	n.Restart()
}

// Apply makes the objects exactly these, and gives each Pod of the node a veth.
func (n *Node) Apply(objects ...policy.Object) {
	n.tb.Helper()
	wanted := policy.NewModel(objects...)
	for _, old := range n.objects {
		if !slices.ContainsFunc(objects, func(o policy.Object) bool { return o.Ref() == old.Ref() }) {
			n.Enforcer.Delete(old.Ref())
		}
	}
	for _, object := range objects {
		n.Enforcer.Put(object)
	}
	n.objects = objects

	vacant := func(l veth.Link) bool { return wanted.Pods[l.Pod] == nil || wanted.Pods[l.Pod].Node != n.Name }
	if !n.opts.ReuseVeths {
		n.links = slices.DeleteFunc(n.links, vacant)
	}
	for i, link := range n.links {
		if vacant(link) {
			n.links[i].Pod = policy.NewPodName("vacant", link.Name)
		}
	}
	n.Do(func() error {
		for _, object := range objects {
			if pod, ok := object.(*policy.Pod); ok && pod.Node == n.Name && n.ifindex(pod.Name) == 0 {
				if i := slices.IndexFunc(n.links, vacant); i >= 0 {
					n.links[i].Pod = pod.Name
				} else if err := n.addLink(pod.Name); err != nil {
					return err
				}
			}
		}
		for i, link := range n.links {
			if pod := wanted.Pods[link.Pod]; pod != nil {
				n.links[i].Leased = pod.Leased()
			}
		}
		n.Enforcer.Sync(n.links)
		return nil
	})
}

// addLink makes a veth that stays down: a test run needs only its index.
func (n *Node) addLink(pod policy.PodName) error {
	n.linksMade++
	attrs := netlink.NewLinkAttrs()
	attrs.Name = fmt.Sprintf("pod%d", n.linksMade)
	link := &netlink.Veth{LinkAttrs: attrs, PeerName: attrs.Name + "-peer"}
	if err := netlink.LinkAdd(link); err != nil {
		return err
	}
	n.links = append(n.links, veth.Link{
		Index: link.Index, Name: link.Name, Pod: pod, MAC: [6]byte{2, 0, 0, 0, 1, byte(link.Index)}, PeerMAC: [6]byte{2, 0, 0, 0, 0, byte(link.Index)},
		NATLimit: errors.New("a test run does not go on to netfilter"),
	})
	return nil
}

// ifindex returns zero for a Pod that has no veth here.
func (n *Node) ifindex(pod policy.PodName) uint32 {
	if i := slices.IndexFunc(n.links, func(l veth.Link) bool { return l.Pod == pod }); i >= 0 {
		return uint32(n.links[i].Index)
	}
	// The test may have made the veth itself.
	if ep := n.Enforcer.State().Endpoint(pod); ep != nil {
		return uint32(ep.Link.Index)
	}
	return 0
}
