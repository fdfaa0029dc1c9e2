package bpf

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// meddling matches the helpers that move or change a packet, or run another program.
var meddling = regexp.MustCompile(`Redirect|Store|Tunnel|Change|Adjust|Vlan|Csum|Assign|Set|Lwt|Write|TailCall`)

// powers lists what a program can do to a packet besides ending with the action pass.
func powers(insns asm.Instructions, pass int32) (found []string) {
	targets, inMain := map[asm.RawInstructionOffset]bool{}, true
	var exits []asm.RawInstructionOffset
	for it := insns.Iterate(); it.Next(); {
		ins := it.Ins
		inMain = inMain && (it.Index == 0 || ins.Symbol() == "")
		switch op := ins.OpCode.JumpOp(); {
		case ins.IsBuiltinCall() && meddling.MatchString(asm.BuiltinFunc(ins.Constant).String()):
			found = append(found, asm.BuiltinFunc(ins.Constant).String())
		case ins.IsKfuncCall() && ins.Reference() != "bpf_dynptr_from_skb":
			found = append(found, "kfunc "+ins.Reference())
		case !inMain || op == asm.InvalidJumpOp || op == asm.Call:
		case op == asm.Exit:
			exits = append(exits, it.Offset)
			if last := insns[it.Index-1]; last.OpCode.ALUOp() != asm.Mov || last.OpCode.Source() != asm.ImmSource || last.Dst != asm.R0 || int32(last.Constant) != pass {
				found = append(found, "another action")
			}
		default:
			targets[asm.RawInstructionOffset(int(it.Offset)+1+int(ins.Offset))] = true
		}
	}
	if len(exits) == 0 || slices.ContainsFunc(exits, func(exit asm.RawInstructionOffset) bool { return targets[exit] }) {
		found = append(found, "another action")
	}
	return found
}

// writesPackets asks the verifier. It begins a tc program that stores into a packet with
// a test of whether the packet is shared: a byte of the context into R6, and a mask.
func writesPackets(t *testing.T, prog *ebpf.Program) bool {
	t.Helper()
	info, err := prog.Info()
	if err != nil {
		t.Fatal(err)
	}
	insns, err := info.Instructions()
	if err != nil {
		t.Fatal(err)
	}
	return insns[0].OpCode == asm.LoadMemOp(asm.Byte) && insns[0].Dst == asm.R6 && insns[1].OpCode.ALUOp() == asm.And
}

func TestObserversCanOnlyLetAPacketGoOn(t *testing.T) {
	kerneltest.Require(t)
	const tcNext, nfAccept = -1, 1
	for _, observe := range []bool{true, false} {
		t.Run(fmt.Sprint("observe=", observe), func(t *testing.T) {
			d, err := Load(Options{ConntrackEntries: 16, Observe: observe})
			if err != nil {
				t.Fatal(err)
			}
			defer d.Close()
			for name, pass := range map[string]int32{
				datapathProgPodEgress: tcNext, datapathProgPodIngress: tcNext, datapathProgVxlanIngress: tcNext, datapathProgAfterNat: nfAccept,
			} {
				if spec := d.Spec.Programs[name]; spec != nil {
					if found := powers(spec.Instructions, pass); observe && found != nil || !observe && !slices.Contains(found, "another action") {
						t.Errorf("%s has the powers %q", name, found)
					}
				}
			}
			if found := powers(d.Spec.Programs[datapathProgPodEgress].Instructions, tcNext); !observe &&
				(!slices.Contains(found, "FnRedirect") || !slices.Contains(found, "FnSkbStoreBytes") || !slices.Contains(found, "FnSkbSetTunnelKey")) {
				t.Errorf("pod_egress forwards, yet has only the powers %q", found)
			}
			if observe && (writesPackets(t, d.PodEgress) || writesPackets(t, d.PodIngress)) {
				t.Error("an observer stores into packets")
			}
		})
	}

	const data, dataEnd = 76, 80 // in struct __sk_buff
	writer, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "GPL", Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, data, asm.Word), asm.LoadMem(asm.R3, asm.R1, dataEnd, asm.Word),
		asm.Mov.Reg(asm.R4, asm.R2), asm.Add.Imm(asm.R4, 1), asm.JGT.Reg(asm.R4, asm.R3, "end"), asm.StoreImm(asm.R2, 0, 0, asm.Byte),
		asm.Mov.Imm(asm.R0, tcNext).WithSymbol("end"), asm.Return(),
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	if !writesPackets(t, writer) {
		t.Error("a store into a packet goes unnoticed")
	}
}
