package bpf

import (
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// ReasonAt returns the reason that a slot of Counters counts.
func ReasonAt(slot int) uint32 { return builtSlots()[slot] }

// SlotOf undoes ReasonAt. It returns -1 for a number that has no slot.
func SlotOf(reason uint32) int { return slices.Index(builtSlots()[:], reason) }

// slotTable holds the reason that each slot of Counters counts.
type slotTable [datapathLimitREASON_SLOTS]uint32

// builtSlots returns the table of the embedded object.
var builtSlots = sync.OnceValue(func() *slotTable {
	spec, err := loadDatapath()
	if err != nil {
		return new(slotTable) // Load fails too, so nothing is counted.
	}
	table, _, _ := assignSlots(spec)
	return &table
})

// assignSlots gives each member of enum reason a slot, and lists the members.
// The first sixteen numbers of each hundred from 100 to 700 have fixed slots.
// Any other reason takes a slot whose own number is no reason. That slot may
// differ between versions, which is safe: a new reason changes the schema, so
// the counters start afresh.
func assignSlots(spec *ebpf.CollectionSpec) (table slotTable, reasons []uint32, err error) {
	var enum *btf.Enum
	if err := spec.Types.TypeByName("reason", &enum); err != nil {
		return table, nil, err
	}
	for _, v := range enum.Values {
		reasons = append(reasons, uint32(v.Value))
	}
	for slot := range table {
		table[slot] = uint32((slot/16+1)*100 + slot%16)
	}
	for _, reason := range reasons {
		if slices.Contains(table[:], reason) {
			continue
		}
		free := slices.IndexFunc(table[:], func(r uint32) bool { return !slices.Contains(reasons, r) })
		if free < 0 {
			return table, nil, fmt.Errorf("reason %d has no counter slot: all %d are taken", reason, len(table))
		}
		table[free] = reason
	}
	return table, reasons, nil
}

// fillSlotMap tells the programs each reason's slot.
func fillSlotMap(spec *ebpf.CollectionSpec) error {
	table, reasons, err := assignSlots(spec)
	if err != nil {
		return err
	}
	m := spec.Maps[datapathMapReasonSlot]
	m.MaxEntries = slices.Max(reasons) + 1
	for _, reason := range reasons {
		m.Contents = append(m.Contents, ebpf.MapKV{Key: reason, Value: uint32(slices.Index(table[:], reason))})
	}
	return nil
}
