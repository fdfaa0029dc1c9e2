//go:build linux

// Package enforce keeps the kernel's maps and hooks in step with the objects.
package enforce

import (
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/attach"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
	"github.com/juneau-top/juneau-top/node/internal/names"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

// Config is what an Enforcer works with.
type Config struct {
	Options

	Node     string
	Datapath *bpf.Datapath
	Hooks    *attach.Hooks
	Epochs   *epoch.Log
	Names    *names.Directory
	// Watcher is told which Pods the node has. It may be nil.
	Watcher *bpf.Watcher
	Log     *slog.Logger
	// MapEntries has maps count as smaller than they are, by name. It is for tests.
	MapEntries map[string]int
}

// Options are the fields of node.Config that shape enforcement, and mean the same.
type Options struct {
	TunnelPort       uint16
	EventRate        uint32
	TrackPolicedOnly bool
	GuardClusterIPs  bool
	Audit            bool
	AuditPodLabels   bool
	RouterNamespaces []string
}

// Enforcer owns the maps of one node. State, View and Plan may be called from any
// goroutine, and the other methods belong to one.
type Enforcer struct {
	// Totals keeps the counts of the Pods that have left.
	Totals *counter.Totals

	cfg   Config
	state atomic.Pointer[State]

	mu    sync.RWMutex // guards writes to model and scheduled, and reads from other goroutines
	model *policy.Model
	// scheduled holds the Pods of this node as they were put, with an address or not.
	scheduled map[policy.PodName]*policy.Pod
	// local holds the model's Pods of this node.
	local map[policy.PodName]*policy.Pod
	// The model's Node for this node is the declared one plus the localAddrs.
	declared   *policy.Node
	localAddrs []netip.Addr
	// labels, nodes and vpcServices index the model.
	labels      *compile.LabelIndex
	nodes       nodeIndex
	vpcServices vpcServices

	// What the next Sync has to look at.
	edits    []epoch.Edit
	managers map[policy.Ref]string
	// unbumped holds the causes of an epoch that could not be started.
	unbumped []epoch.Edit
	// staleAddrs holds the addresses to write, and from classify on the class of each.
	staleAddrs map[bpf.VpcAddress]compile.ClassID
	// transitional holds the addresses that have a transitional class.
	transitional []bpf.VpcAddress
	// movedCIDRs holds the podCIDRs that have come or gone.
	movedCIDRs []netip.Prefix
	departures sweep.Departures
	allStale   bool
	mustBump   bool
	// podArrived is set when a local Pod is new or has a new address.
	podArrived bool
	// version is the next State's Version.
	version uint64

	compiler compile.Compiler
	services *serviceStore
	rules    *ruleStore
	// classSizes counts the entries of members by class.
	classSizes map[compile.ClassID]int
	// conflicts holds the addresses that Externals claim and none owns.
	conflicts map[netip.Addr]bool
	// firstConflicts holds the lowest of those, or nil after they have changed.
	firstConflicts []netip.Addr

	config    table[uint32, bpf.Config]
	endpoints table[uint32, bpf.Endpoint]
	lanes     table[uint32, bpf.Lane]
	members   memberTable
	routes    table[bpf.VpcAddr, bpf.Route]
	subnets   table[bpf.VpcAddr, bpf.Subnet]
	nodeAddrs nodeAddrTable
	ranges    rangeTable

	exits      table[bpf.ExitKey, uint8]
	probePorts table[bpf.ProbeKey, uint8]
}

// New adopts the maps as they are. Nothing changes until the first Sync.
func New(cfg Config) (*Enforcer, error) {
	totals, err := counter.NewTotals(cfg.Datapath)
	if err != nil {
		return nil, err
	}
	e := &Enforcer{
		Totals:      totals,
		cfg:         cfg,
		model:       policy.NewModel(),
		scheduled:   map[policy.PodName]*policy.Pod{},
		local:       map[policy.PodName]*policy.Pod{},
		staleAddrs:  map[bpf.VpcAddress]compile.ClassID{},
		members:     memberTable{narrow: narrowVpcAddr, widen: widenVpcAddr},
		nodeAddrs:   nodeAddrTable{narrow: narrowAddr, widen: widenAddr},
		labels:      compile.NewLabelIndex(),
		nodes:       newNodeIndex(),
		vpcServices: vpcServices{},
		allStale:    true,
		mustBump:    true,
		rules:       newRuleStore(cfg),
		classSizes:  map[compile.ClassID]int{},
		conflicts:   map[netip.Addr]bool{},
		services:    newServiceStore(cfg),
	}
	if err := errors.Join(
		e.services.adopt(),
		e.config.adopt(cfg, "config_map"),
		e.endpoints.adopt(cfg, "ifindex_subnet"),
		e.lanes.adopt(cfg, "lane_map"),
		e.members.adopt(cfg, "sg_membership_map", "sg_membership6_map"),
		e.routes.adopt(cfg, "route_map"),
		e.subnets.adopt(cfg, "subnet_map"),
		e.ranges.adopt(cfg, "pod_range_map"),
		e.exits.adopt(cfg, "exit_map"),
		e.probePorts.adopt(cfg, "probe_port_map"),
		e.nodeAddrs.adopt(cfg, "node_addr_map", "node_addr6_map"),
	); err != nil {
		return nil, err
	}
	for _, member := range e.members.written() {
		e.classSizes[compile.ClassID(member.ClassId)]++
	}
	adopted := newState()
	// Until the first Sync the earlier agent's programs run, if there was one.
	earlier := e.config.entries[0]
	adopted.Observing = earlier.Observe != 0 || cfg.Datapath.Observes() && len(e.endpoints.entries) == 0
	adopted.Audit = earlier.Audit != 0 || adopted.Observing
	e.state.Store(adopted)
	e.declareNode(nil)
	return e, nil
}

// View calls read with the objects, which it must not keep or change.
func (e *Enforcer) View(read func(*policy.Model)) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	read(e.model)
}

// Names returns the directory that the Enforcer keeps up to date.
func (e *Enforcer) Names() *names.Directory { return e.cfg.Names }

// Put adds or replaces an object, for the next Sync to enforce.
func (e *Enforcer) Put(object policy.Object) { e.PutBy(object, "") }

// PutBy is Put for an object whose field manager may be known.
func (e *Enforcer) PutBy(object policy.Object, manager string) {
	e.attribute(object.Ref(), manager)
	if node, ok := object.(*policy.Node); ok && node.Name == e.cfg.Node {
		e.declareNode(node)
		return
	}
	if pod, ok := object.(*policy.Pod); ok {
		if pod.Node == e.cfg.Node {
			e.schedule(pod.Name, pod)
			return
		}
		e.schedule(pod.Name, nil)
	}
	if pod, ok := object.(*policy.HostPod); ok {
		e.schedule(pod.Name, nil)
	}
	e.edit(object.Ref(), func() { e.model.Put(object) })
}

// Delete removes an object, for the next Sync to enforce.
func (e *Enforcer) Delete(ref policy.Ref) {
	e.attribute(ref, "")
	if ref == (policy.Ref{Kind: policy.KindNode, Name: e.cfg.Node}) {
		e.declareNode(nil)
		return
	}
	if ref.Kind == policy.KindPod {
		e.schedule(policy.NewPodName(ref.Namespace, ref.Name), nil)
	}
	e.edit(ref, func() { e.model.Delete(ref) })
}

// attribute says who makes an object's edits from now to the end of the next Sync, which is when a local Pod's are made.
func (e *Enforcer) attribute(ref policy.Ref, manager string) {
	switch {
	case manager == "":
		delete(e.managers, ref)
	case e.managers == nil:
		e.managers = map[policy.Ref]string{ref: manager}
	default:
		e.managers[ref] = manager
	}
}

// edit makes a change to one object of the model, and notes what the next Sync must rewrite.
func (e *Enforcer) edit(ref policy.Ref, change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.model.Get(ref)
	change()
	after := e.model.Get(ref)
	if reflect.DeepEqual(before, after) {
		return
	}
	e.version++
	// A RemoteCluster only tells how current its Pods are.
	if e.State().Synced && ref.Kind != policy.KindRemoteCluster && !onlyStateDiffers(before, after) {
		e.edits = append(e.edits, epoch.Edit{Ref: ref, Before: before, After: after, Manager: e.managers[ref]})
	}

	if ref.Kind == policy.KindPod {
		delete(e.local, policy.NewPodName(ref.Namespace, ref.Name))
	}
	if pod, ok := after.(*policy.Pod); ok && pod.Node == e.cfg.Node {
		e.local[pod.Name] = pod
	}
	e.touch(before, -1)
	e.touch(after, +1)
	if !slices.Equal(podCIDRs(before), podCIDRs(after)) {
		e.ranges.current = false
		e.movedCIDRs = append(append(e.movedCIDRs, podCIDRs(before)...), podCIDRs(after)...)
	}
	if ref.Kind == policy.KindNode && tunnelAddr(before) != tunnelAddr(after) {
		for _, pod := range e.nodes.routed[ref.Name] {
			e.markStale(pod)
		}
	}
}

// onlyStateDiffers reports whether a Pod has only become ready or unready, which is no change of policy.
func onlyStateDiffers(before, after policy.Object) bool {
	was, _ := before.(*policy.Pod)
	is, _ := after.(*policy.Pod)
	if was == nil || is == nil {
		return false
	}
	same := *is
	same.State = was.State
	return reflect.DeepEqual(*was, same)
}

// touch marks what depends on one version of an object as stale, and counts it
// into the indexes or out of them.
func (e *Enforcer) touch(object policy.Object, delta int) {
	switch o := object.(type) {
	case *policy.Pod:
		e.markStale(o)
		e.markBackend(o)
		e.labels.Count(o.Identity(), delta)
		e.nodes.countPod(o, delta)
	case *policy.External:
		e.markExternal(o)
		e.labels.CountExternal(o, delta)
	case *policy.Namespace:
		for _, x := range e.model.Externals[o.Name] {
			e.markExternal(x)
		}
		for _, pod := range e.model.PodsIn[o.Name] {
			e.markStale(pod)
		}
	case *policy.Service:
		e.services.markStale(o)
		e.markClaimed(o.Addresses())
		e.vpcServices.count(o, delta)
		e.cfg.Names.CountService(o, delta)
	case *policy.EndpointSlice:
		if service := e.model.Services[o.ServiceRef()]; service != nil {
			e.services.markStale(service)
		}
	case *policy.Node:
		e.nodes.countNode(o, delta)
		e.markClaimed(slices.Concat(o.Addresses, o.StatusAddresses))
		e.compiler.ForgetNode(o)
		e.cfg.Names.CountNode(o, o.Name == e.cfg.Node, delta)
	case *policy.Vpc, *policy.Subnet:
		e.allStale = true
	}
}
