package bpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
)

// The actions of a NatEntry.
const (
	NatDNAT    = datapathNatActionNAT_DNAT
	NatBoth    = datapathNatActionNAT_BOTH
	NatHairpin = datapathNatActionNAT_HAIRPIN
	NatReverse = datapathNatActionNAT_REVERSE
)

// Partner returns the key of the other entry in ct_map of the flow that has this entry under a key. It mirrors nat_partner.
func (e *NatEntry) Partner(key CtKey) CtKey {
	hairpin := e.Action == NatHairpin || e.Action == NatReverse && key.Hook == HookPodEgress && e.Outside == 0
	key.Saddr, key.Daddr, key.Sport, key.Dport = e.NewSaddr, e.NewDaddr, e.NewSport, e.NewDport
	if key = Twin(key); hairpin {
		key.Hook = HookPodEgress
	}
	return key
}

// ForgetTranslation deletes from ct_map the entries of the flow whose request has this key, if it has any. It mirrors nat_forget.
func (d *Datapath) ForgetTranslation(request CtKey) error {
	var entry NatEntry
	err := d.CtMap.Lookup(&request, &entry)
	if err == nil && entry.Action != NatReverse {
		if err = d.CtMap.Delete(new(entry.Partner(request))); err == nil || errors.Is(err, ebpf.ErrKeyNotExist) {
			err = d.CtMap.Delete(&request)
		}
	}
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return fmt.Errorf("delete from ct_map: %w", err)
	}
	return nil
}

// copyTranslations copies from an old ct_map the flows that policy_ct_map has room for, each with both entries or neither.
// What the new programs have translated meanwhile stays.
func (d *Datapath) copyTranslations(from Pinned) error {
	old := map[CtKey]NatEntry{}
	if err := from.each(func(key, value []byte) error { old[decode[CtKey](key)] = decode[NatEntry](value); return nil }); err != nil {
		return err
	}
	for key, request := range old {
		partner := request.Partner(key)
		reply, whole := old[partner]
		if request.Action == NatReverse || !whole || d.PolicyCtMap.Lookup(&key, new(CtEntry)) != nil {
			continue
		}
		err := d.CtMap.Update(&partner, &reply, ebpf.UpdateNoExist)
		if err == nil {
			if err = d.CtMap.Update(&key, &request, ebpf.UpdateNoExist); err != nil {
				_ = d.CtMap.Delete(&partner) // The sweep deletes a lone entry too.
			}
		}
		if err != nil && !errors.Is(err, ebpf.ErrKeyExist) && !isFull(err) {
			return err
		}
	}
	return nil
}
