// Package pool chooses addresses from a range by name, so that files and the
// controller give a Pod the same one.
package pool

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

// Pool is a range less its first two addresses, the network's and the gateway's, and its
// last, the broadcast address. Of a larger IPv6 range it takes the first 2³² addresses.
type Pool struct {
	cidr        netip.Prefix
	first, size uint32
}

// MinHostBits leaves a range room for a gateway and one Pod.
const MinHostBits = 2

// New takes a masked range that has at least MinHostBits.
func New(cidr netip.Prefix) Pool {
	bits := max(cidr.Bits()-(cidr.Addr().BitLen()-32), 0)
	return Pool{cidr: cidr, first: number(cidr.Addr()) + 2, size: ^uint32(0)>>bits - 2}
}

// number returns the last 32 bits of an address.
func number(addr netip.Addr) uint32 {
	wide := addr.As16()
	return binary.BigEndian.Uint32(wide[12:])
}

func (p Pool) String() string { return p.cidr.String() }

// Size counts the addresses that Choice gives.
func (p Pool) Size() uint32 { return p.size }

// Holds reports whether addr is in the range, and not one of those left out.
func (p Pool) Holds(addr netip.Addr) bool {
	return p.cidr.Contains(addr) && number(addr)-p.first < p.size
}

// Choice returns the address that a name asks for at a given try. The tries
// below Size give every address once.
func (p Pool) Choice(name string, try uint32) netip.Addr {
	sum := sha256.Sum256([]byte(name))
	offset := (uint64(binary.BigEndian.Uint32(sum[:])) + uint64(try)) % uint64(p.size)
	bytes := p.cidr.Addr().AsSlice()
	binary.BigEndian.PutUint32(bytes[len(bytes)-4:], p.first+uint32(offset))
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}
