// Package bpf holds the data plane's programs, compiled, and loads them.
//
// Its types mirror the pinned maps of one [LayoutVersion].
package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/rlimit"
)

// Options says how to load the data plane. The zero value loads a private copy
// of the default size.
type Options struct {
	// PinDir is a folder on a BPF file system. Maps found there are adopted.
	PinDir string
	// ConntrackEntries and FragmentEntries size policy_ct_map and ipv4_frag_map.
	ConntrackEntries, FragmentEntries uint32
}

// Datapath is the loaded programs and their maps.
type Datapath struct {
	datapathObjects

	// Spec describes the maps, with their BTF.
	Spec *ebpf.CollectionSpec
	// Maps holds, by name, the maps that are worth showing.
	Maps map[string]*ebpf.Map
}

// LayoutDir returns the folder below pinDir that this layout is pinned in.
func LayoutDir(pinDir string) string {
	return filepath.Join(pinDir, fmt.Sprintf("v%d", LayoutVersion))
}

// Load verifies the programs and creates or adopts their maps. It attaches nothing.
func Load(opts Options) (*Datapath, error) {
	spec, err := loadDatapath()
	if err != nil {
		return nil, err
	}
	// It holds only the variables that carry enums into BTF.
	delete(spec.Maps, ".bss")
	clear(spec.Variables)
	for name, entries := range map[string]uint32{
		datapathMapPolicyCtMap: opts.ConntrackEntries,
		datapathMapIpv4FragMap: opts.FragmentEntries,
	} {
		if entries != 0 {
			spec.Maps[name].MaxEntries = entries
		}
	}

	var collOpts ebpf.CollectionOptions
	if opts.PinDir != "" {
		collOpts.Maps.PinPath = LayoutDir(opts.PinDir)
		if err := os.MkdirAll(collOpts.Maps.PinPath, 0o700); err != nil {
			return nil, explain(err)
		}
		for name, m := range spec.Maps {
			if !isScratch(name) {
				m.Pinning = ebpf.PinByName
			}
		}
	}

	// Kernels since 5.11 charge a cgroup instead, so a failure here means nothing.
	_ = rlimit.RemoveMemlock()
	coll, err := ebpf.NewCollectionWithOptions(spec, collOpts)
	if err != nil {
		return nil, explain(err)
	}
	defer coll.Close()

	d := &Datapath{Spec: spec, Maps: map[string]*ebpf.Map{}}
	for name, m := range coll.Maps {
		if !isScratch(name) {
			d.Maps[name] = m
		}
	}
	if err := errors.Join(coll.Assign(&d.datapathPrograms), coll.Assign(&d.datapathMaps)); err != nil {
		return nil, err
	}
	return d, nil
}

// OpenPinned opens one of the maps that an agent has pinned below pinDir.
func OpenPinned(pinDir, name string) (*ebpf.Map, error) {
	m, err := ebpf.LoadPinnedMap(filepath.Join(LayoutDir(pinDir), name), nil)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil, fmt.Errorf("no agent of this version has pinned %s in %s: is that the right --pin-dir?", name, pinDir)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("open %s: %w: run as root", name, os.ErrPermission)
	case err != nil:
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	return m, nil
}

func isScratch(mapName string) bool { return strings.HasPrefix(mapName, "_") }

// explain turns a failure to load into one line that says what is missing.
func explain(err error) error {
	var verifier *ebpf.VerifierError
	switch {
	case errors.As(err, &verifier) && len(verifier.Log) > 0, errors.Is(err, ebpf.ErrNotSupported):
		return fmt.Errorf("load the programs: this kernel is too old or lacks a BPF feature (Linux 6.6 or later is needed): %w", err)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("load the programs: %w: run as root, or grant CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN", os.ErrPermission)
	}
	return fmt.Errorf("load the programs: %w", err)
}
