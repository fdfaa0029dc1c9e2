//go:build linux

package epoch

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
)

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
