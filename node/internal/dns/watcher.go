//go:build linux

package dns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

// interval is how often the ring is read. The programs never wake its reader.
const interval = 100 * time.Millisecond

// Causes lists the causes that a failed lookup can have.
func Causes() []nodev1.EventCause {
	return []nodev1.EventCause{
		nodev1.EventCause_EVENT_CAUSE_NXDOMAIN, nodev1.EventCause_EVENT_CAUSE_SERVFAIL, nodev1.EventCause_EVENT_CAUSE_DNS_REFUSED,
		nodev1.EventCause_EVENT_CAUSE_NO_ADDRESS, nodev1.EventCause_EVENT_CAUSE_NO_ANSWER, nodev1.EventCause_EVENT_CAUSE_DNS_DROPPED,
	}
}

// Counts is what a Watcher has seen.
type Counts struct {
	Queries uint64
	// Missed counts the packets, queries and failures that there was no room for.
	Missed uint64
	// The failed lookups, by cause and by the endpoints that are still known.
	ByCause    map[nodev1.EventCause]uint64
	ByEndpoint map[uint32]uint64
}

// Watcher reads the DNS ring of a datapath. It is safe for concurrent use.
type Watcher struct {
	datapath *bpf.Datapath

	// mu is held from reading a record until it has had its effect. Nothing outside the package is called under it.
	mu sync.Mutex
	// ring is nil once the Watcher is closed.
	ring *ringbuf.Reader
	// err is the first failure to read it.
	err error
	// record's sample is packet's memory.
	record ringbuf.Record
	packet struct {
		head    bpf.DNSHead
		payload [bpf.DNSBytes]byte
	}
	lookups lookups
	// now is the time of the latest tick.
	now        time.Duration
	byCause    map[nodev1.EventCause]uint64
	byEndpoint map[uint32]uint64
}

// Open returns the only reader of a datapath's DNS ring. The datapath must stay open until it is closed.
func Open(dp *bpf.Datapath) (*Watcher, error) {
	ring, err := ringbuf.NewReader(dp.DnsRing)
	if err != nil {
		return nil, fmt.Errorf("open the DNS ring: %w", err)
	}
	ring.SetDeadline(time.Unix(1, 0)) // so that no read waits
	w := &Watcher{
		datapath: dp, ring: ring, lookups: lookups{pods: map[uint32]*pod{}}, now: bpfmap.Now(),
		byCause: map[nodev1.EventCause]uint64{}, byEndpoint: map[uint32]uint64{},
	}
	w.record.RawSample = unsafe.Slice((*byte)(unsafe.Pointer(&w.packet)), unsafe.Sizeof(w.packet)) //nolint:gosec // bpf2go gives DNSHead the C layout.
	return w, nil
}

// Close releases the ring. The names that are known stay.
func (w *Watcher) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	ring := w.ring
	if w.ring = nil; ring == nil {
		return nil
	}
	return ring.Close()
}

// Name returns the name that an endpoint's Pod last resolved to an address, or "". It allocates
// nothing of its own. An answer enters the ring before it reaches the Pod, and Name reads the ring
// first, so it knows every answer that the Pod can have acted on.
func (w *Watcher) Name(endpoint uint32, addr netip.Addr) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.catchUp()
	return w.lookups.nameOf(endpoint, addr, w.now)
}

// catchUp takes what the ring holds now, and no more, so that a flood cannot keep it.
func (w *Watcher) catchUp() {
	const headSize, ringHeader, align = int(unsafe.Sizeof(w.packet.head)), 8, 8
	if w.ring == nil {
		return
	}
	for left := w.ring.AvailableBytes(); left > 0 && w.err == nil; {
		switch err := w.ring.ReadInto(&w.record); {
		case err == nil:
			size := len(w.record.RawSample)
			left -= ringHeader + (size+align-1)&^(align-1)
			w.lookups.packet(&w.packet.head, w.packet.payload[:size-headSize])
		case !errors.Is(err, os.ErrDeadlineExceeded):
			w.err = fmt.Errorf("read the DNS ring: %w", err)
		}
	}
}

// Run reports failed lookups until ctx ends. It forgets an endpoint once podOf no longer names it.
func (w *Watcher) Run(ctx context.Context, podOf func(endpoint uint32) string, report func(pipeline.FailedLookup)) error {
	const ticksPerSweep = 100
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ticks := 1; ; ticks++ {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		failed, err := w.Expire(bpfmap.Now())
		if err != nil {
			return err
		}
		for _, f := range failed {
			report(f)
		}
		if ticks%ticksPerSweep == 0 {
			w.forget(podOf)
		}
	}
}

// Expire reads the ring, and returns the lookups that have failed by a time on the monotonic clock.
func (w *Watcher) Expire(now time.Duration) (failed []pipeline.FailedLookup, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.catchUp()
	w.now = now
	for _, f := range w.lookups.expire(now) {
		endpoint := f.packet.Flow.Endpoint
		lostAt, err := w.datapath.DNSLostAt(endpoint)
		if err != nil {
			return nil, err
		}
		// The packet that was lost may have ended the lookup well. A drop was seen, and is certain.
		if lostAt >= f.began && f.cause != nodev1.EventCause_EVENT_CAUSE_DNS_DROPPED {
			continue
		}
		w.byCause[f.cause]++
		w.byEndpoint[endpoint]++
		failed = append(failed, pipeline.FailedLookup{Name: f.name, Type: strings.TrimPrefix(f.qtype.String(), "Type"), Cause: f.cause, Packet: f.packet})
	}
	return failed, w.err
}

func (w *Watcher) forget(podOf func(endpoint uint32) string) {
	w.mu.Lock()
	endpoints := slices.Collect(maps.Keys(w.lookups.pods))
	w.mu.Unlock()
	gone := slices.DeleteFunc(endpoints, func(endpoint uint32) bool { return podOf(endpoint) != "" })

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, endpoint := range gone {
		delete(w.lookups.pods, endpoint)
		delete(w.byEndpoint, endpoint)
	}
}

// Counts returns the totals since Open.
func (w *Watcher) Counts() (Counts, error) {
	lost, err := w.datapath.DNSLost()
	w.mu.Lock()
	defer w.mu.Unlock()
	return Counts{Queries: w.lookups.queries, Missed: lost + w.lookups.skipped, ByCause: maps.Clone(w.byCause), ByEndpoint: maps.Clone(w.byEndpoint)}, err
}
