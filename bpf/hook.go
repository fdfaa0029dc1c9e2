package bpf

import "github.com/cilium/ebpf"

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
