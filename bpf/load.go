// Package bpf holds the data plane's programs, compiled, and loads them.
//
// Its types mirror the pinned maps of one [LayoutVersion].
package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/rlimit"
)

// Options says how to load the data plane. The zero value loads a private copy
// of the default size.
type Options struct {
	// PinDir is a folder on a BPF file system. Maps found there are adopted,
	// or if they do not fit, begin an Upgrade.
	PinDir string
	// ConntrackEntries and FragmentEntries size policy_ct_map with ct_map, and ipv4_frag_map, and their IPv6 siblings.
	ConntrackEntries, FragmentEntries uint32
	// Lifetimes says how long TCP connections may idle.
	Lifetimes Lifetimes
	// Observe loads programs that report what they would drop, and that cannot
	// drop, redirect or change a packet. VxlanIngress is then nil.
	Observe bool
	// IgnoreDNS loads programs that copy no DNS messages.
	IgnoreDNS bool
	// Log hears about an Upgrade. It may be nil.
	Log *slog.Logger
}

// Datapath is the loaded programs and their maps.
type Datapath struct {
	datapathObjects

	// Spec describes the maps, with their BTF.
	Spec *ebpf.CollectionSpec
	// Maps holds, by name, the maps that users may list and dump.
	Maps map[string]*ebpf.Map
	// Lifetimes are those that the programs go by.
	Lifetimes Lifetimes
	// Upgrade finishes taking over an earlier agent's maps.
	Upgrade *Upgrade
	// NATLimit says what this kernel keeps the programs from seeing of NAT. Unless
	// it is nil, AfterNat is.
	NATLimit error
}

// loadSpec returns the maps and programs as they are loaded.
func loadSpec() (*ebpf.CollectionSpec, schema, error) {
	spec, err := loadDatapath()
	if err != nil {
		return nil, schema{}, err
	}
	// It holds only the variables that carry enums into BTF.
	delete(spec.Maps, ".bss")
	maps.DeleteFunc(spec.Variables, func(_ string, v *ebpf.VariableSpec) bool { return v.SectionName == ".bss" })
	if err := fillSlotMap(spec); err != nil {
		return nil, schema{}, err
	}
	ours, err := schemaOf(spec)
	return spec, ours, err
}

// Load verifies the programs and creates or adopts their maps. It attaches nothing.
func Load(opts Options) (*Datapath, error) {
	spec, ours, err := loadSpec()
	if err != nil {
		return nil, err
	}
	for name, entries := range map[string]uint32{
		datapathMapPolicyCtMap:  opts.ConntrackEntries,
		datapathMapPolicyCt6Map: opts.ConntrackEntries,
		datapathMapCtMap:        opts.ConntrackEntries,
		datapathMapIpv4FragMap:  opts.FragmentEntries,
		datapathMapIpv6FragMap:  opts.FragmentEntries,
	} {
		if entries != 0 {
			spec.Maps[name].MaxEntries = entries
		}
	}
	if err := errors.Join(sizeReclaim(spec), opts.Lifetimes.apply(spec), spec.Variables[datapathVarWatchesDns].Set(!opts.IgnoreDNS)); err != nil {
		return nil, err
	}

	// Kernels since 5.11 charge a cgroup instead, so a failure here means nothing.
	_ = rlimit.RemoveMemlock()
	upgrade := &Upgrade{}
	collOpts := ebpf.CollectionOptions{Cache: btf.NewCache()}
	choosePrograms(spec, opts.Observe)
	var natLimit error
	if collOpts.Programs.KernelTypes, natLimit, err = fitToKernel(spec, collOpts.Cache.Kernel); err != nil {
		return nil, err
	}
	if opts.PinDir != "" {
		collOpts.Maps.PinPath = LayoutDir(opts.PinDir)
		if upgrade, err = beginUpgrade(opts.PinDir, spec, ours, cmp.Or(opts.Log, slog.New(slog.DiscardHandler))); err != nil {
			return nil, explain(err)
		}
		for name, m := range spec.Maps {
			if !isScratch(name) {
				m.Pinning = ebpf.PinByName
			}
		}
	}

	coll, err := ebpf.NewCollectionWithOptions(spec, collOpts)
	if err != nil {
		return nil, explain(err)
	}
	defer coll.Close()

	d := &Datapath{Spec: spec, Upgrade: upgrade, NATLimit: natLimit, Maps: map[string]*ebpf.Map{}}
	for name, m := range coll.Maps {
		if !isScratch(name) {
			d.Maps[name] = m
		}
	}
	if err := coll.Assign(&d.datapathMaps); err != nil {
		return nil, err
	}
	d.takePrograms(coll)
	d.Lifetimes, upgrade.loaded = opts.Lifetimes, d
	return d, nil
}

// isScratch reports whether a map belongs to one load of the programs, and is neither pinned nor listed.
func isScratch(mapName string) bool { return strings.HasPrefix(mapName, "_") || mapName == ".rodata" }

// explain turns a failure to load into one line that says what is missing.
func explain(err error) error {
	var verifier *ebpf.VerifierError
	switch {
	case errors.As(err, &verifier) && len(verifier.Log) > 0, errors.Is(err, ebpf.ErrNotSupported):
		return fmt.Errorf("load the programs: this kernel is too old or lacks a BPF feature (Linux 6.1 or later is needed): %w", err)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("load the programs: %w: run as root, or grant CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN", os.ErrPermission)
	}
	return fmt.Errorf("load the programs: %w", err)
}

// InstructionBudget is the most that any program may take to verify: a twentieth
// of the kernel's limit, which leaves room for verifiers that prune less.
const InstructionBudget = 50_000

// Cost is the work that the verifier had with one program.
type Cost struct {
	Program      string `json:"program"`
	Instructions uint32 `json:"instructions"`
}

// Verify loads the hooks and returns what each cost. Rules are data in maps and
// every loop runs to the limits, so the cost does not depend on the policy.
func Verify() ([]Cost, error) {
	d, err := Load(Options{ConntrackEntries: 1})
	if err != nil {
		return nil, err
	}
	defer d.Close()

	var costs []Cost
	for _, hook := range Hooks() {
		info, err := d.Program(hook).Info()
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", hook, err)
		}
		n, ok := info.VerifiedInstructions()
		if !ok {
			return nil, errors.New("this kernel does not report verified instructions")
		}
		costs = append(costs, Cost{hook.String(), n})
	}
	return costs, nil
}

// Hook is a program that gets attached. It has the numbers of the API's Hook.
type Hook = datapathPolicyHook

// The hooks.
const (
	HookPodEgress    = datapathPolicyHookPOLICY_HOOK_POD_EGRESS
	HookPodIngress   = datapathPolicyHookPOLICY_HOOK_POD_INGRESS
	HookVxlanIngress = datapathPolicyHookPOLICY_HOOK_VXLAN_INGRESS
)

// Hooks lists the hooks.
func Hooks() []Hook { return []Hook{HookPodEgress, HookPodIngress, HookVxlanIngress} }

// String returns the program's name.
func (h Hook) String() string {
	return map[Hook]string{
		HookPodEgress:    datapathProgPodEgress,
		HookPodIngress:   datapathProgPodIngress,
		HookVxlanIngress: datapathProgVxlanIngress,
	}[h]
}

// Program returns a hook's program.
func (d *Datapath) Program(h Hook) *ebpf.Program {
	return map[Hook]*ebpf.Program{
		HookPodEgress:    d.PodEgress,
		HookPodIngress:   d.PodIngress,
		HookVxlanIngress: d.VxlanIngress,
	}[h]
}
