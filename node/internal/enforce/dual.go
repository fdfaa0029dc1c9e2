//go:build linux

package enforce

import (
	"errors"
	"iter"
	"maps"
	"net/netip"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// dual is a table of IPv4 keys and its sibling for IPv6, used as one. K is the
// sibling's key, which holds an address of either family. Each has its own room.
type dual[K, K4, V comparable] struct {
	v4 table[K4, V]
	v6 table[K, V]
	// narrow reports false for an IPv6 key, and widen undoes it.
	narrow func(K) (K4, bool)
	widen  func(K4) K
}

type (
	memberTable   = dual[bpf.VpcAddress, bpf.VpcAddr, bpf.Member]
	nodeAddrTable = dual[bpf.Address, uint32, uint8]
	serviceTable  = dual[bpf.Service6Key, bpf.ServiceKey, bpf.Service]
)

func narrowAddr(a bpf.Address) (uint32, bool) { return bpf.FromAddr(a.Addr()), a.Addr().Is4() }

func widenAddr(a uint32) bpf.Address { return bpf.AddressOf(bpf.ToAddr(a)) }

func narrowVpcAddr(key bpf.VpcAddress) (bpf.VpcAddr, bool) {
	addr, ok := narrowAddr(key.Addr)
	return bpf.VpcAddr{VpcId: key.VpcId, Addr: addr}, ok
}

func widenVpcAddr(key bpf.VpcAddr) bpf.VpcAddress {
	return bpf.VpcAddress{VpcId: key.VpcId, Addr: widenAddr(key.Addr)}
}

func narrowServiceKey(key bpf.Service6Key) (bpf.ServiceKey, bool) {
	addr, ok := narrowAddr(key.Addr)
	return bpf.ServiceKey{Addr: addr, Proto: key.Proto, Port: key.Port}, ok
}

func widenServiceKey(key bpf.ServiceKey) bpf.Service6Key {
	return bpf.Service6Key{Addr: widenAddr(key.Addr), Proto: key.Proto, Port: key.Port}
}

// splitAddrs returns the members Addr and Addr6 of a value that has an address of each family, or none.
func splitAddrs(addrs ...netip.Addr) (uint32, bpf.Address) {
	return bpf.FromAddr(policy.IPv4.First(addrs)), bpf.AddressOf(policy.IPv6.First(addrs))
}

func (d *dual[K, K4, V]) adopt(cfg Config, name4, name6 string) error {
	return errors.Join(d.v4.adopt(cfg, name4), d.v6.adopt(cfg, name6))
}

// nameOf returns the name of the map that a key belongs in.
func (d *dual[K, K4, V]) nameOf(key K) string {
	if _, ok := d.narrow(key); ok {
		return d.v4.name
	}
	return d.v6.name
}

// get returns an entry that is written.
func (d *dual[K, K4, V]) get(key K) (value V, ok bool) {
	if key4, is4 := d.narrow(key); is4 {
		value, ok = d.v4.entries[key4]
	} else {
		value, ok = d.v6.entries[key]
	}
	return value, ok
}

func (d *dual[K, K4, V]) wanted(key K) (V, bool) {
	if key4, ok := d.narrow(key); ok {
		return d.v4.wanted(key4)
	}
	return d.v6.wanted(key)
}

func (d *dual[K, K4, V]) put(key K, value V) (bool, error) {
	if key4, ok := d.narrow(key); ok {
		return d.v4.put(key4, value)
	}
	return d.v6.put(key, value)
}

func (d *dual[K, K4, V]) offer(key K, value V) error {
	if key4, ok := d.narrow(key); ok {
		return d.v4.offer(key4, value)
	}
	return d.v6.offer(key, value)
}

func (d *dual[K, K4, V]) promote(lesser func(V) bool) (bool, error) {
	changed4, err4 := d.v4.promote(lesser)
	changed6, err6 := d.v6.promote(lesser)
	return changed4 || changed6, errors.Join(err4, err6)
}

func (d *dual[K, K4, V]) remove(key K) error {
	if key4, ok := d.narrow(key); ok {
		return d.v4.remove(key4)
	}
	return d.v6.remove(key)
}

func (d *dual[K, K4, V]) fill() error { return errors.Join(d.v4.fill(), d.v6.fill()) }

// written yields the entries of both maps.
func (d *dual[K, K4, V]) written() iter.Seq2[K, V] { return d.join(d.v4.entries, d.v6.entries) }

// waiting yields the entries that wait for room.
func (d *dual[K, K4, V]) waiting() iter.Seq2[K, V] { return d.join(d.v4.waiting, d.v6.waiting) }

// keys yields those of the written and the waiting entries, which must not change meanwhile.
func (d *dual[K, K4, V]) keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		for _, entries := range []iter.Seq2[K, V]{d.written(), d.waiting()} {
			for key := range entries {
				if !yield(key) {
					return
				}
			}
		}
	}
}

func (d *dual[K, K4, V]) join(v4 map[K4]V, v6 map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for key, value := range v4 {
			if !yield(d.widen(key), value) {
				return
			}
		}
		maps.All(v6)(yield)
	}
}

// count adds the number of entries of each map, by its name.
func (d *dual[K, K4, V]) count(into map[string]int) {
	into[d.v4.name], into[d.v6.name] = len(d.v4.entries), len(d.v6.entries)
}
