package bpf

import (
	"slices"
	"testing"

	"github.com/cilium/ebpf/asm"
)

// The kernel allows 512 bytes and 8 frames. The rest is kept for features to come.
const (
	stackBudget = 448
	frameBudget = 7
)

// function is one function of a program, as the verifier sees its stack.
type function struct {
	stack   int
	callees []string
}

// functionsOf measures each function by the lowest address that it takes from the frame pointer.
func functionsOf(insns asm.Instructions) map[string]*function {
	var (
		all = map[string]*function{}
		f   *function
		// copies holds the registers that were last set to the frame pointer.
		copies = map[asm.Register]bool{}
	)
	for _, ins := range insns {
		if name := ins.Symbol(); name != "" {
			f = &function{}
			all[name] = f
		}
		switch op := ins.OpCode; {
		case ins.IsFunctionReference():
			f.callees = append(f.callees, ins.Reference())
		case op.Class().IsLoad() && ins.Src == asm.RFP, op.Class().IsStore() && ins.Dst == asm.RFP:
			f.stack = max(f.stack, -int(ins.Offset))
		case op == asm.Add.Op(asm.ImmSource) && copies[ins.Dst]:
			f.stack = max(f.stack, -int(ins.Constant))
		}
		if class := ins.OpCode.Class(); class.IsALU() || class.IsLoad() {
			copies[ins.Dst] = ins.OpCode == asm.Mov.Op(asm.RegSource) && ins.Src == asm.RFP
		}
	}
	return all
}

// deepest returns the costliest chain of calls from a function, and its cost.
func deepest(all map[string]*function, name string, cost func(*function) int) (chain []string, total int) {
	for _, callee := range all[name].callees {
		if c, n := deepest(all, callee, cost); n > total {
			chain, total = c, n
		}
	}
	return slices.Insert(chain, 0, name), total + cost(all[name])
}

func TestCallChainsLeaveRoomOnTheOldestKernel(t *testing.T) {
	spec, err := loadDatapath()
	if err != nil {
		t.Fatal(err)
	}
	for name, program := range spec.Programs {
		all := functionsOf(program.Instructions)
		// Linux 6.1 rounds each frame up to 32 bytes, even an empty one.
		chain, bytes := deepest(all, name, func(f *function) int { return (max(f.stack, 1) + 31) / 32 * 32 })
		longest, frames := deepest(all, name, func(*function) int { return 1 })
		t.Logf("%d bytes in %v; %d frames in %v", bytes, chain, frames, longest)
		if bytes > stackBudget || frames > frameBudget {
			t.Errorf("%s takes %d bytes and %d frames, and may take %d and %d", name, bytes, frames, stackBudget, frameBudget)
		}
	}
}
