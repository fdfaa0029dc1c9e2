//go:build linux

package sweep

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// key is the key of an entry in either table, valid during a visit. It has the parts
// that every scan reads at hand, so that IPv4's addresses are widened only on demand.
type key struct {
	endpoint uint32
	proto    uint8
	hook     bpf.Hook
	// One of these is set.
	ipv4 *bpf.CtKey
	ipv6 *bpf.Flow
}

func (k key) flow() bpf.Flow {
	if k.ipv4 != nil {
		return k.ipv4.Flow()
	}
	return *k.ipv6
}

// eachEntry visits the entries of both tables.
func eachEntry(dp *bpf.Datapath, visit func(key, *bpf.CtEntry)) error {
	err := errors.Join(
		bpfmap.Each(dp.PolicyCtMap, func(k *bpf.CtKey, entry *bpf.CtEntry) { visit(key{k.Endpoint, k.Proto, k.Hook, k, nil}, entry) }),
		bpfmap.Each(dp.PolicyCt6Map, func(k *bpf.Flow, entry *bpf.CtEntry) { visit(key{k.Endpoint, k.Proto, k.Hook, nil, k}, entry) }),
	)
	if err != nil {
		return fmt.Errorf("read conntrack: %w", err)
	}
	return nil
}

// keys collects keys, each as its own table has it.
type keys struct {
	ipv4 []bpf.CtKey
	ipv6 []bpf.Flow
}

func (ks *keys) add(k key) {
	if k.ipv4 != nil {
		ks.ipv4 = append(ks.ipv4, *k.ipv4)
	} else {
		ks.ipv6 = append(ks.ipv6, *k.ipv6)
	}
}

func (ks *keys) len() int { return len(ks.ipv4) + len(ks.ipv6) }

func (ks *keys) clear() { ks.ipv4, ks.ipv6 = ks.ipv4[:0], ks.ipv6[:0] }

// run hands the keys to a program, and sums what it returns.
func (ks *keys) run(name string, program *ebpf.Program) (uint32, error) {
	ipv4, err4 := bpf.RunOnKeys(program, ks.ipv4)
	ipv6, err6 := bpf.RunOnKeys(program, ks.ipv6)
	if err := errors.Join(err4, err6); err != nil {
		return ipv4 + ipv6, fmt.Errorf("run %s: %w", name, err)
	}
	return ipv4 + ipv6, nil
}

// reap deletes the pairs that are expired at this very moment, and returns how many entries
// went. The kernel decides, so a tuple that was reused after it was picked, or whose twin is fresh, stays.
func (ks *keys) reap(dp *bpf.Datapath) (uint32, error) { return ks.run("ct_reap", dp.CtReap) }

// tally has the programs count what is new in the pairs.
func (ks *keys) tally(dp *bpf.Datapath) error {
	_, err := ks.run("ct_tally", dp.CtTally)
	return err
}

// reportOverdue has the programs count and report those of the flows that still wait.
func (ks *keys) reportOverdue(dp *bpf.Datapath) error {
	_, err := ks.run("ct_overdue", dp.CtOverdue)
	return err
}

// delete tallies the entries, and then deletes them and their translations whether or not they have expired.
func (ks *keys) delete(dp *bpf.Datapath) error {
	if err := ks.tally(dp); err != nil {
		return err
	}
	for _, k := range ks.ipv4 {
		if k.Scope == uint32(policy.DefaultVpcID) {
			continue
		}
		if err := dp.ForgetTranslation(k); err != nil {
			return err
		}
	}
	return errors.Join(deleteKeys(dp.PolicyCtMap, ks.ipv4), deleteKeys(dp.PolicyCt6Map, ks.ipv6))
}

func deleteKeys[K bpf.FlowKey](table *ebpf.Map, keys []K) error {
	for i := range keys {
		if err := table.Delete(&keys[i]); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return fmt.Errorf("delete from conntrack: %w", err)
		}
	}
	return nil
}
