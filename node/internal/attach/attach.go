//go:build linux

// Package attach hooks the programs into interfaces, so that they outlast the agent.
package attach

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/juneau-top/juneau-top/bpf"
)

// Point is one hook on one interface.
type Point struct {
	Ifindex int
	Hook    bpf.Hook
}

// PodPoints returns the two hooks of a Pod's veth.
func PodPoints(ifindex int) []Point {
	return []Point{{ifindex, bpf.HookPodIngress}, {ifindex, bpf.HookPodEgress}}
}

const pinName = "%d-%d"

// Hooks owns the attachments of one node. It is not safe for concurrent use.
type Hooks struct {
	dp  *bpf.Datapath
	dir string
	// attached is true for the points that run dp's programs, and false for
	// those that still run an earlier agent's.
	attached map[Point]bool
}

// Open adopts the attachments pinned below pinDir, and changes none of them.
func Open(dp *bpf.Datapath, pinDir string) (*Hooks, error) {
	h := &Hooks{dp: dp, dir: filepath.Join(pinDir, "links"), attached: map[Point]bool{}}
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, err
	}
	pins, err := os.ReadDir(h.dir)
	if err != nil {
		return nil, err
	}
	for _, pin := range pins {
		var p Point
		if _, err := fmt.Sscanf(pin.Name(), pinName, &p.Ifindex, &p.Hook); err == nil {
			h.attached[p] = false
		}
	}
	return h, nil
}

// Attach makes a point run this agent's program. An earlier one is replaced in
// place, so no packet goes unjudged.
func (h *Hooks) Attach(p Point) error {
	if h.attached[p] {
		return nil
	}
	if err := h.attach(p); err != nil {
		return fmt.Errorf("attach to interface %d: %w", p.Ifindex, err)
	}
	h.attached[p] = true
	return nil
}

func (h *Hooks) attach(p Point) error {
	if old, err := link.LoadPinnedLink(h.path(p), nil); err == nil {
		defer old.Close()
		// Update fails if the interface is gone and this is a new one with its index.
		if old.Update(h.dp.Program(p.Hook)) == nil {
			return nil
		}
		if err := old.Unpin(); err != nil {
			return err
		}
	}

	side := ebpf.AttachTCXIngress
	if p.Hook == bpf.HookPodIngress {
		side = ebpf.AttachTCXEgress
	}
	// First in line, since a program before it could redirect the packet past it.
	l, err := link.AttachTCX(link.TCXOptions{Interface: p.Ifindex, Program: h.dp.Program(p.Hook), Attach: side, Anchor: link.Head()})
	if errors.Is(err, ebpf.ErrNotSupported) {
		return errors.New("this kernel has no TCX: Linux 6.6 or later is needed")
	}
	if err != nil {
		return err
	}
	defer l.Close()
	return l.Pin(h.path(p))
}

// Keep detaches every point that wanted does not hold.
func (h *Hooks) Keep(wanted map[Point]bool) error {
	var errs []error
	for p := range h.attached {
		if !wanted[p] {
			errs = append(errs, h.detach(p))
		}
	}
	return errors.Join(errs...)
}

func (h *Hooks) detach(p Point) error {
	l, err := link.LoadPinnedLink(h.path(p), nil)
	if err == nil {
		// Unpinning alone would detach only some time later.
		err = errors.Join(l.Detach(), l.Unpin(), l.Close())
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("detach from interface %d: %w", p.Ifindex, err)
	}
	delete(h.attached, p)
	return nil
}

func (h *Hooks) path(p Point) string {
	return filepath.Join(h.dir, fmt.Sprintf(pinName, p.Ifindex, p.Hook))
}

// Count returns how many interfaces run each hook.
func (h *Hooks) Count() map[bpf.Hook]uint32 {
	counts := map[bpf.Hook]uint32{}
	for p := range h.attached {
		counts[p.Hook]++
	}
	return counts
}

// DetachAll removes every attachment pinned below pinDir.
func DetachAll(pinDir string) error {
	h, err := Open(nil, pinDir)
	if err != nil {
		return err
	}
	if err := h.Keep(nil); err != nil {
		return err
	}
	return os.Remove(h.dir)
}
