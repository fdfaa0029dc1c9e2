package bpf

import (
	"os"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

func TestProgramsReadNetfilterOrLoadWithout(t *testing.T) {
	kerneltest.Require(t)
	for hasBTF, kernelTypes := range map[bool]func() (*btf.Spec, error){
		true:  btf.LoadKernelSpec,
		false: func() (*btf.Spec, error) { return nil, os.ErrNotExist },
	} {
		spec, _, err := loadSpec()
		if err != nil {
			t.Fatal(err)
		}
		choosePrograms(spec, false)
		types, limit, err := fitToKernel(spec, kernelTypes)
		var reads bool
		if err != nil || spec.Variables[datapathVarReadsNat].Get(&reads) != nil || reads != hasBTF || !hasBTF && limit == nil {
			t.Fatalf("with BTF: %t, the programs read netfilter: %t; limit: %v; error: %v", hasBTF, reads, limit, err)
		}
		coll, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Programs: ebpf.ProgramOptions{KernelTypes: types}})
		if err != nil {
			t.Fatalf("with BTF: %t: %v", hasBTF, err)
		}
		for name, program := range coll.Programs {
			info, err := program.Info()
			if err != nil {
				t.Fatal(err)
			}
			if n, _ := info.VerifiedInstructions(); n > InstructionBudget {
				t.Errorf("%s takes %d instructions", name, n)
			}
		}
		coll.Close()
	}
}
