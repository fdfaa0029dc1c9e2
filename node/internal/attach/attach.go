//go:build linux

// Package attach hooks the programs into interfaces, so that they outlast the agent.
// It uses TCX links, and clsact filters on a kernel that has none.
package attach

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/cilium/ebpf"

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

// ForceClsact names the environment variable that, when set, has new attachments
// use clsact filters though the kernel has TCX.
const ForceClsact = "JUNEAU_FORCE_CLSACT"

// pinName names a point's pinned link. A filter cannot be pinned, so an empty
// folder of that name stands for it.
const pinName = "%d-%d"

// attachment is how a point is hooked. It keeps its kind for life.
type attachment struct {
	filter bool
	state  state
	// overtaken is set while another TCX program runs first.
	overtaken bool
}

type state int

const (
	adopted state = iota // runs an earlier agent's program
	current              // runs this agent's
	broken               // may run none
)

// Hooks owns the attachments of one node. It is not safe for concurrent use.
type Hooks struct {
	// Log hears of hooks that had to be put back.
	Log *slog.Logger

	dp         *bpf.Datapath
	dir        string
	useFilters bool
	attached   map[Point]attachment
	programIDs map[bpf.Hook]ebpf.ProgramID
	// mapDir holds afterNAT, the pins of this agent's netfilter links, in the order of natFamilies.
	mapDir   string
	afterNAT [len(natFamilies)]string
	// soleNAT is set once the netfilter links of earlier agents are gone.
	soleNAT bool
	// shared remembers for a moment which points have other programs too.
	shared   map[Point]bool
	sharedAt time.Time
}

// Open adopts the attachments recorded below pinDir, and changes none of them.
func Open(dp *bpf.Datapath, pinDir string) (*Hooks, error) {
	h := &Hooks{
		Log: slog.New(slog.DiscardHandler), dp: dp, dir: filepath.Join(pinDir, "links"), useFilters: os.Getenv(ForceClsact) != "",
		attached: map[Point]attachment{}, programIDs: map[bpf.Hook]ebpf.ProgramID{}, mapDir: bpf.LayoutDir(pinDir),
	}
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
			h.attached[p] = attachment{filter: pin.IsDir()}
		}
	}
	return h, nil
}

// Attach makes a point run this agent's program. An earlier one is replaced in
// place, so no packet goes unjudged. Anyone may remove a hook or get ahead of
// it, so each call checks it again, and puts it back or fails.
func (h *Hooks) Attach(p Point) error {
	if err := h.attach(p); err != nil {
		return fmt.Errorf("attach to interface %d: %w", p.Ifindex, err)
	}
	return nil
}

func (h *Hooks) attach(p Point) error {
	a, known := h.attached[p]
	switch {
	case a.filter, !known && h.useFilters:
		return h.attachFilter(p)
	case a.state == current:
		id, err := h.programID(p.Hook)
		if err != nil {
			return err
		}
		place, err := placeInLine(p, id)
		if err != nil || place >= 0 {
			h.attached[p] = attachment{state: current, overtaken: place > 0}
			return err
		}
		h.attached[p] = attachment{state: broken}
		h.Log.Warn("a hook was detached: packets may have passed unjudged", "ifindex", p.Ifindex, "hook", p.Hook.String())
	}
	err := placeLink(p, h.dp.Program(p.Hook), h.path(p))
	if errors.Is(err, ebpf.ErrNotSupported) {
		h.useFilters = true
		return h.attachFilter(p)
	}
	if err == nil {
		h.attached[p] = attachment{state: current}
	}
	return err
}

func (h *Hooks) attachFilter(p Point) error {
	id, err := h.programID(p.Hook)
	if err != nil {
		return err
	}
	before := h.attached[p]
	// The record comes first, so that no crash leaves a filter that nobody knows of.
	if !before.filter {
		if err := os.MkdirAll(h.path(p), 0o700); err != nil {
			return err
		}
	}
	changed, err := placeFilter(p, h.dp.Program(p.Hook), id)
	if err != nil {
		h.attached[p] = attachment{filter: true, state: broken}
		return err
	}
	if changed && before.state == current {
		h.Log.Warn("put back a tc filter that another program had removed or overtaken: packets may have passed unjudged",
			"ifindex", p.Ifindex, "hook", p.Hook.String())
	}
	h.attached[p] = attachment{filter: true, state: current}
	return nil
}

func (h *Hooks) programID(hook bpf.Hook) (ebpf.ProgramID, error) {
	if _, ok := h.programIDs[hook]; !ok {
		info, err := h.dp.Program(hook).Info()
		if err != nil {
			return 0, err
		}
		h.programIDs[hook], _ = info.ID() // Every kernel that loads the programs gives one.
	}
	return h.programIDs[hook], nil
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
	var err error
	if !h.attached[p].filter {
		err = removeLink(h.path(p))
	} else if err = removeFilter(p); err == nil {
		err = os.Remove(h.path(p))
	}
	if err != nil {
		return fmt.Errorf("detach from interface %d: %w", p.Ifindex, err)
	}
	delete(h.attached, p)
	return nil
}

func (h *Hooks) path(p Point) string {
	return filepath.Join(h.dir, fmt.Sprintf(pinName, p.Ifindex, p.Hook))
}

// Overtaken reports whether another program ran before a point's at the last Attach.
func (h *Hooks) Overtaken(p Point) bool { return h.attached[p].overtaken }

// Swapped reports whether no point runs an earlier agent's program.
func (h *Hooks) Swapped() bool {
	for _, a := range h.attached {
		if a.state == adopted {
			return false
		}
	}
	return true
}

// Count returns how many interfaces run each hook.
func (h *Hooks) Count() map[bpf.Hook]uint32 {
	counts := map[bpf.Hook]uint32{}
	for p, a := range h.attached {
		if a.state != broken {
			counts[p.Hook]++
		}
	}
	return counts
}

// DetachAll removes every attachment recorded below pinDir.
func DetachAll(pinDir string) error {
	h, err := Open(nil, pinDir)
	if err != nil {
		return err
	}
	filtered := maps.Clone(h.attached)
	if err := h.Keep(nil); err != nil {
		return err
	}
	for p, a := range filtered {
		if a.filter {
			if err := removeEmptyClsact(p.Ifindex); err != nil {
				return err
			}
		}
	}
	return os.Remove(h.dir)
}
