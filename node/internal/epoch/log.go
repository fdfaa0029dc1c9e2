//go:build linux

// Package epoch bumps a node's epoch, and remembers why.
package epoch

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
)

// Log is a node's epoch and its recent bumps. It is safe for concurrent use.
type Log struct {
	// Journal, if set before the first bump, hears of every edit.
	Journal *Journal

	dp      *bpf.Datapath
	log     *slog.Logger
	current atomic.Uint32

	mu    sync.Mutex
	bumps []*nodev1.Epoch
	// mode is the latest that has been logged.
	mode bpf.Mode
}

// Open continues from the epoch in the kernel.
func Open(dp *bpf.Datapath, log *slog.Logger) (*Log, error) {
	epoch, err := readOnly[uint32](dp.PolicyEpochMap)
	if err != nil {
		return nil, err
	}
	l := &Log{dp: dp, log: log}
	l.current.Store(epoch)
	return l, nil
}

// Current returns the epoch in force.
func (l *Log) Current() uint32 { return l.current.Load() }

// Bump starts the next epoch, which has every open flow judged again. The rules
// must be in place by then.
func (l *Log) Bump(edits []Edit, atStart bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()

	epoch, err := advance(l.dp.PolicyEpochMap, l.dp.PolicyRevokedMap)
	if err != nil {
		return err
	}
	bump := &nodev1.Epoch{Epoch: epoch, Time: time.Now().UnixNano(), Cause: nodev1.Cause_CAUSE_START}
	if !atStart {
		describe(bump, edits)
	}
	l.record(bump)
	return nil
}

func (l *Log) record(bump *nodev1.Epoch) {
	l.current.Store(bump.Epoch)
	// Older bumps have given up their slots of policy_revoked_map.
	l.bumps = append(slices.DeleteFunc(l.bumps, func(b *nodev1.Epoch) bool { return bump.Epoch-b.Epoch >= bpf.MaxEpochs }), bump)

	var objects []string
	for _, change := range bump.Changes {
		if !slices.Contains(objects, change.Object) {
			objects = append(objects, change.Object)
		}
	}
	cause := strings.ToLower(strings.TrimPrefix(bump.Cause.String(), "CAUSE_"))
	l.log.Info("new epoch", "epoch", bump.Epoch, "cause", cause, "objects", strings.Join(objects, ","))
}

// List returns the recent bumps, oldest first, given the conntrack entries by epoch.
func (l *Log) List(entries map[uint32]uint32) ([]*nodev1.Epoch, error) {
	l.mu.Lock()
	defer l.mu.Unlock()

	list := make([]*nodev1.Epoch, len(l.bumps))
	for i, bump := range l.bumps {
		var revoked uint64
		if err := l.dp.PolicyRevokedMap.Lookup(bump.Epoch%bpf.MaxEpochs, &revoked); err != nil {
			return nil, fmt.Errorf("read policy_revoked_map: %w", err)
		}
		list[i] = proto.CloneOf(bump)
		list[i].Entries, list[i].Revoked = entries[bump.Epoch], uint32(revoked)
	}
	return list, nil
}

// advance starts the next epoch and returns it. It takes no lock, so a switch of
// mode gets through whatever state the agent is in, and neither loses the other's bump.
func advance(epochs, revoked *ebpf.Map) (uint32, error) {
	page, err := unix.Mmap(epochs.FD(), 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return 0, fmt.Errorf("map policy_epoch_map: %w", err)
	}
	defer unix.Munmap(page) //nolint:errcheck // It fails only for a range that was never mapped.
	epoch := (*atomic.Uint32)(unsafe.Pointer(&page[0]))
	if err := revoked.Put((epoch.Load()+1)%bpf.MaxEpochs, uint64(0)); err != nil {
		return 0, fmt.Errorf("write policy_revoked_map: %w", err)
	}
	return epoch.Add(1), nil
}
