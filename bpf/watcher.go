package bpf

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
)

// The drop watcher's types, generated from drop.h, which documents them.
type (
	// KernelDrop is a record of a Watcher's ring buffer.
	KernelDrop = watcherKernelDrop
	// DropKind says why and where the kernel dropped a packet.
	DropKind = watcherDropKind
	// DropCounter is a kind of drop of one endpoint. Endpoint zero stands for those that are gone.
	DropCounter = watcherDropCountKey
)

// What a dropped packet shows that the kernel's reason does not say.
const (
	FoundNoRoute  = watcherDropFindingDROP_FINDING_NO_ROUTE
	FoundTTL      = watcherDropFindingDROP_FINDING_TTL
	FoundPeerMTU  = watcherDropFindingDROP_FINDING_PEER_MTU
	FoundRouteMTU = watcherDropFindingDROP_FINDING_ROUTE_MTU
)

// watcherParts is the watcher's programs, and the maps that it does not share with the hooks.
type watcherParts struct {
	Drops     *ebpf.Program `ebpf:"watch_drops"`
	Flush     *ebpf.Program `ebpf:"flush_drops"`
	Ring      *ebpf.Map     `ebpf:"_drop_ring"`
	Counts    *ebpf.Map     `ebpf:"_drop_counts"`
	Sums      *ebpf.Map     `ebpf:"_drop_sums"`
	Allowance *ebpf.Map     `ebpf:"_drop_allowances"`
	Pods      *ebpf.Map     `ebpf:"_local_pods"`
}

// Watcher reports the packets from or to a node's Pods that the kernel drops. Nothing
// of it is pinned, so it ends with the process. It is safe for concurrent use.
type Watcher struct {
	parts watcherParts
	// listeners is nil if this kernel refuses it, for the reason in listenersErr.
	listeners    *ebpf.Program
	listenersErr error
	claims       *ebpf.Map
	reasons      dropReasons

	mu    sync.Mutex
	links []io.Closer
	pods  map[VpcAddress]watcherLocalPod
	// retired holds the counts of the endpoints that are gone.
	retired map[DropCounter]uint64
}

// LoadWatcher loads a drop watcher for the calling thread's network namespace.
// The datapath must stay open until the Watcher is closed. It attaches nothing.
func (d *Datapath) LoadWatcher() (*Watcher, error) {
	types := btf.NewCache()
	reasons, err := readDropReasons(types)
	if err != nil {
		return nil, err
	}
	netns, err := netnsCookie()
	if err != nil {
		return nil, fmt.Errorf("identify the node's network namespace: %w", err)
	}
	spec, err := loadWatcher()
	if err != nil {
		return nil, err
	}
	if err := spec.Variables[watcherVarNodeNetns].Set(netns); err != nil {
		return nil, err
	}
	spec.Maps[watcherMapDropClasses].Contents = reasons.classes()

	shared := map[string]*ebpf.Map{watcherMapClaimedDrop: d.ClaimedDrop, watcherMapCaptureSlots: d.CaptureSlots, watcherMapCaptureRing: d.CaptureRing}
	maps.Copy(shared, map[string]*ebpf.Map{watcherMapTallies: d.Tallies, watcherMapTallyRound: d.TallyRound, watcherMapDroppedFlows: d.DroppedFlows})
	maps.Copy(shared, d.Maps)
	for name := range shared {
		spec.Maps[name] = d.Spec.Maps[name].Copy()
	}
	w := &Watcher{claims: d.ClaimedDrop, reasons: reasons, pods: map[VpcAddress]watcherLocalPod{}, retired: map[DropCounter]uint64{}}
	opts := &ebpf.CollectionOptions{Cache: types, MapReplacements: shared}
	if err := spec.LoadAndAssign(&w.parts, opts); err != nil {
		return nil, fmt.Errorf("load watch_drops, which takes CAP_PERFMON and a kernel that is not locked down for confidentiality: %w", err)
	}

	// Loaded apart, since a kernel may have the tracepoint and no fentry.
	maps.Copy(shared, w.ownMaps())
	var optional struct {
		Listeners *ebpf.Program `ebpf:"watch_listeners"`
	}
	if w.listenersErr = spec.LoadAndAssign(&optional, opts); errors.Is(w.listenersErr, os.ErrPermission) {
		// The library blames the limit on locked memory, which the first load has just passed.
		w.listenersErr = errors.New("the kernel does not permit fentry programs")
	}
	w.listeners = optional.Listeners
	return w, nil
}

func (w *Watcher) ownMaps() map[string]*ebpf.Map {
	return map[string]*ebpf.Map{
		watcherMapDropRing: w.parts.Ring, watcherMapDropCounts: w.parts.Counts, watcherMapDropSums: w.parts.Sums,
		watcherMapDropAllowances: w.parts.Allowance, watcherMapLocalPods: w.parts.Pods,
	}
}

// Attach starts watching. Call it once the datapath's hooks have replaced those of an
// earlier agent, whose drops it would take for another program's.
func (w *Watcher) Attach() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	tracepoint, err := link.AttachTracing(link.TracingOptions{Program: w.parts.Drops})
	if err != nil {
		return fmt.Errorf("attach to the kfree_skb tracepoint: %w", err)
	}
	w.links = append(w.links, tracepoint)
	// Nothing took the claims made until now. The library writes zeros for each CPU that the slice leaves out.
	if err := w.claims.Put(uint32(0), []uint64{}); err != nil {
		return fmt.Errorf("write _claimed_drop: %w", err)
	}
	if w.listeners != nil {
		var entry link.Link
		if entry, w.listenersErr = link.AttachTracing(link.TracingOptions{Program: w.listeners}); w.listenersErr == nil {
			w.links = append(w.links, entry)
		}
	}
	return nil
}

// AcceptQueueLimit says why the Watcher misses the SYNs that meet a full accept queue, or is nil.
func (w *Watcher) AcceptQueueLimit() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.listenersErr
}

// Program returns the program that runs at the tracepoint.
func (w *Watcher) Program() *ebpf.Program { return w.parts.Drops }

// Ring returns the ring buffer of KernelDrop records.
func (w *Watcher) Ring() *ebpf.Map { return w.parts.Ring }

// Flush sends a record for each flow that has had more drops since its last record.
func (w *Watcher) Flush() error {
	const ethernetHeader = 14 // the least that the kernel runs a program on
	if _, err := w.parts.Flush.Run(&ebpf.RunOptions{Data: make([]byte, ethernetHeader)}); err != nil {
		return fmt.Errorf("run flush_drops: %w", err)
	}
	return nil
}

// Reason returns the kernel's name for a DropKind's reason, in lower case.
func (w *Watcher) Reason(kind DropKind) string { return w.reasons.name(kind.Reason) }

// SetPods makes the node's Pods those in ifindex_subnet, whose entries it is given.
func (w *Watcher) SetPods(endpoints map[uint32]Endpoint) error {
	wanted, live := map[VpcAddress]watcherLocalPod{}, map[uint32]bool{}
	for _, ep := range endpoints {
		live[ep.Endpoint] = true
		for _, addr := range ep.Addrs() {
			key := VpcAddress{Addr: AddressOf(addr)}
			if ep.Overlay != 0 {
				key.VpcId = ep.VpcId
			}
			// A Pod that is being deleted may share its address with a newer one.
			if ep.Endpoint > wanted[key].Endpoint {
				wanted[key] = watcherLocalPod{Endpoint: ep.Endpoint, VpcId: ep.VpcId}
			}
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if maps.Equal(wanted, w.pods) {
		return nil
	}
	for key := range w.pods {
		if _, stays := wanted[key]; !stays {
			if err := w.parts.Pods.Delete(key); err != nil {
				return fmt.Errorf("delete from _local_pods: %w", err)
			}
			delete(w.pods, key)
		}
	}
	for key, pod := range wanted {
		if w.pods[key] != pod {
			if err := w.parts.Pods.Put(key, pod); err != nil {
				return fmt.Errorf("write _local_pods: %w", err)
			}
			w.pods[key] = pod
		}
	}
	return w.retireAllBut(live)
}

func (w *Watcher) retireAllBut(live map[uint32]bool) error {
	counts, err := w.readCounts()
	if err != nil {
		return err
	}
	for key, n := range counts {
		if !live[key.Endpoint] {
			if err := w.parts.Counts.Delete(key); err != nil {
				return fmt.Errorf("delete from _drop_counts: %w", err)
			}
			w.retired[DropCounter{Kind: key.Kind}] += n
		}
	}
	return nil
}

// Counts returns how many packets the kernel has dropped since Attach.
func (w *Watcher) Counts() (map[DropCounter]uint64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	counts, err := w.readCounts()
	if err != nil {
		return nil, err
	}
	maps.Copy(counts, w.retired)
	return counts, nil
}

func (w *Watcher) readCounts() (map[DropCounter]uint64, error) {
	var (
		counts = map[DropCounter]uint64{}
		key    DropCounter
		n      uint64
	)
	entries := w.parts.Counts.Iterate()
	for entries.Next(&key, &n) {
		counts[key] = n
	}
	if err := entries.Err(); err != nil {
		return nil, fmt.Errorf("read _drop_counts: %w", err)
	}
	return counts, nil
}

// Close detaches the programs and frees their maps.
func (w *Watcher) Close() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range append(w.links, w.parts.Drops, w.parts.Flush, w.listeners) {
		err = errors.Join(err, c.Close())
	}
	w.links = nil
	for _, m := range w.ownMaps() {
		err = errors.Join(err, m.Close())
	}
	return err
}
