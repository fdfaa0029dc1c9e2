package bpf

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// receiveDatagram loads a spec, and runs one UDP packet through the pod_ingress of a
// Pod with these layers. It returns the steps of the record, and the counts by reason.
func receiveDatagram(t *testing.T, spec *ebpf.CollectionSpec, layers Stance) (steps []uint32, counts map[uint32]uint64) {
	t.Helper()
	kerneltest.Require(t)
	table, _, err := assignSlots(spec)
	check(t, err)
	check(t, fillSlotMap(spec))
	spec.Maps[datapathMapPolicyCtMap].MaxEntries = 2
	spec.Programs = map[string]*ebpf.ProgramSpec{datapathProgPodIngress: spec.Programs[datapathProgPodIngress]}
	coll, err := ebpf.NewCollection(spec)
	check(t, err)
	defer coll.Close()

	const loopback = uint32(1) // A test run takes place there.
	key, cpus := CounterKey{Endpoint: 1, Hook: HookPodIngress}, make([]Counters, ebpf.MustPossibleCPU())
	check(t, coll.Maps[datapathMapConfigMap].Put(uint32(0), Config{EventRate: 10, TrackAll: 1}))
	check(t, coll.Maps[datapathMapIfindexSubnet].Put(loopback, Endpoint{Endpoint: key.Endpoint, Ingress: layers}))
	check(t, coll.Maps[datapathMapCounterMap].Put(key, cpus))
	ring, err := ringbuf.NewReader(coll.Maps[datapathMapEventRing])
	check(t, err)
	defer ring.Close()

	frame := make([]byte, 42)
	frame[12], frame[14], frame[23] = 0x08, 0x45, protoUDP
	_, err = coll.Programs[datapathProgPodIngress].Run(&ebpf.RunOptions{Data: frame})
	check(t, err)

	ring.SetDeadline(time.Now())
	record, err := ring.Read()
	check(t, err)
	var visit Visit
	_, err = binary.Decode(append(record.RawSample, make([]byte, binary.Size(visit))...), binary.NativeEndian, &visit)
	check(t, err)
	for _, step := range visit.Steps[:visit.StepCount] {
		steps = append(steps, uint32(step.Reason))
	}
	check(t, coll.Maps[datapathMapCounterMap].Lookup(key, cpus))
	counts = map[uint32]uint64{}
	for i := range cpus {
		for slot, n := range cpus[i].Steps {
			if n > 0 {
				counts[table[slot]] += n
			}
		}
	}
	return steps, counts
}

func TestEveryReasonHasASlotOfItsOwn(t *testing.T) {
	_, reasons, err := assignSlots(specWithReasons(t))
	check(t, err)
	taken := map[int]bool{}
	for _, reason := range reasons {
		slot := SlotOf(reason)
		if slot < 0 || taken[slot] || ReasonAt(slot) != reason {
			t.Fatalf("reason %d has slot %d, which is not its own", reason, slot)
		}
		taken[slot] = true
	}
}

func TestNewReasonsMoveNoReleasedSlot(t *testing.T) {
	table, _, err := assignSlots(specWithReasons(t, 1, 316, 400, 716, 799))
	check(t, err)
	for reason, slot := range map[uint32]int{100: 0, 102: 2, 208: 24, 300: 32, 305: 37, 500: 64, 503: 67, 700: 96, 713: 109} {
		if table[slot] != reason || SlotOf(reason) != slot {
			t.Errorf("reason %d has left slot %d", reason, slot)
		}
	}
}

func TestAnyReasonNumberIsCountedAsItself(t *testing.T) {
	awkward := []uint32{316, 400, 716, 720, 799, 65535}
	for _, reason := range awkward {
		// The programs take this step where they would pass to the kernel.
		spec := specWithReasons(t, awkward...)
		insns := spec.Programs[datapathProgPodIngress].Instructions
		for i, ins := range insns {
			// The compiler may pack the step's next members into the same constant.
			isConstant := ins.OpCode.ALUOp() == asm.Mov || ins.IsConstantLoad(asm.DWord)
			if isConstant && datapathReason(ins.Constant) == datapathReasonREASON_PASS_TO_KERNEL {
				insns[i].Constant = ins.Constant&^0xffff | int64(reason)
			}
		}
		_, counts := receiveDatagram(t, spec, Stance{})
		if want := map[uint32]uint64{101: 1, 208: 1, 701: 1, reason: 1}; !maps.Equal(counts, want) {
			t.Errorf("counted %v, want %v", counts, want)
		}
	}
}

func TestMoreReasonsThanSlotsFailToLoad(t *testing.T) {
	_, reasons, err := assignSlots(specWithReasons(t))
	check(t, err)
	var more []uint32
	for i := range len(slotTable{}) - len(reasons) {
		more = append(more, uint32(60000+i))
	}
	check(t, fillSlotMap(specWithReasons(t, more...)))
	if err := fillSlotMap(specWithReasons(t, append(more, 59999)...)); err == nil || !strings.Contains(err.Error(), "59999 has no counter slot") {
		t.Errorf("one reason too many gives %v", err)
	}
}

func TestFullRecordKeepsItsEventsAndItsLastStepAndAllAreCounted(t *testing.T) {
	missing := Stance{Acl: 1} // A layer that is not in the maps denies.
	for _, c := range []struct {
		layers      Stance
		taken, kept []uint32
	}{
		{missing, []uint32{101, 208, 301}, []uint32{101, 208, 301}},
		{missing, []uint32{101, 208, 301}, []uint32{101, 301}},
		{Stance{}, []uint32{101, 208, 701, 502}, []uint32{101, 701, 502}},
	} {
		spec := specWithReasons(t)
		check(t, spec.Variables["_step_limit"].Set(uint32(len(c.kept))))
		steps, counts := receiveDatagram(t, spec, c.layers)
		if !slices.Equal(steps, c.kept) {
			t.Errorf("the record has %v of %v, want %v", steps, c.taken, c.kept)
		}
		if !slices.Equal(slices.Sorted(maps.Keys(counts)), slices.Sorted(slices.Values(c.taken))) {
			t.Errorf("counted %v, want %v", counts, c.taken)
		}
	}
}
