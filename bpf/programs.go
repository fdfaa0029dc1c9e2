package bpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/features"
)

// observers names, for each program that may drop a packet, the one that only observes.
var observers = map[string]string{
	datapathProgPodEgress:  datapathProgObserveEgress,
	datapathProgPodIngress: datapathProgObserveIngress,
	datapathProgAfterNat:   datapathProgObserveNat,
}

// choosePrograms leaves in the spec either the programs that enforce, or under
// their names those that only observe. An observer has no tunnel.
func choosePrograms(spec *ebpf.CollectionSpec, observe bool) {
	for enforcer, observer := range observers {
		if observe {
			spec.Programs[enforcer] = spec.Programs[observer]
		}
		delete(spec.Programs, observer)
	}
	if observe {
		delete(spec.Programs, datapathProgVxlanIngress)
	}
}

// Observes reports whether the programs are those of Options.Observe.
func (d *Datapath) Observes() bool { return d.VxlanIngress == nil }

// fitToKernel takes out of the spec what this kernel cannot do about NAT. It returns
// the types to relocate against, and what the programs cannot tell as a result.
func fitToKernel(spec *ebpf.CollectionSpec, kernelTypes func() (*btf.Spec, error)) (types *btf.Spec, limit, err error) {
	types, limit = kernelTypes()
	if limit == nil {
		limit = errors.Join(types.TypeByName("nf_conn", new(*btf.Struct)), features.HaveProgramHelper(ebpf.SchedCLS, asm.FnProbeReadKernel))
	}
	if limit != nil {
		delete(spec.Programs, datapathProgAfterNat)
		// The relocations then fail in code that the verifier knows is never run.
		types, err = new(btf.Builder).Spec()
		return types, fmt.Errorf("the programs cannot read netfilter's conntrack (%w)", limit),
			errors.Join(err, spec.Variables[datapathVarReadsNat].Set(false))
	}
	if features.HaveProgramType(ebpf.Netfilter) != nil {
		delete(spec.Programs, datapathProgAfterNat)
		limit = errors.New("this kernel cannot run a program in netfilter, which takes Linux 6.4")
	}
	return types, limit, nil
}

// takePrograms moves the loaded programs out of the collection. Those that were left out stay nil.
func (d *Datapath) takePrograms(coll *ebpf.Collection) {
	for name, program := range map[string]**ebpf.Program{
		datapathProgPodEgress: &d.PodEgress, datapathProgPodIngress: &d.PodIngress, datapathProgVxlanIngress: &d.VxlanIngress,
		datapathProgAfterNat: &d.AfterNat, datapathProgCtReap: &d.CtReap, datapathProgProbeSend: &d.ProbeSend,
		datapathProgCtEnqueue: &d.CtEnqueue, datapathProgCtOverdue: &d.CtOverdue,
		datapathProgFindListener: &d.FindListener, datapathProgCtTally: &d.CtTally,
	} {
		*program = coll.DetachProgram(name)
	}
}
