// Package pool chooses addresses from a range by name, so that files and the
// controller give a Pod the same one.
package pool

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

// Pool is an IPv4 range less its network, gateway and broadcast addresses.
type Pool struct {
	cidr        netip.Prefix
	first, size uint32
}

// New takes an IPv4 range of /30 or larger, without host bits.
func New(cidr netip.Prefix) Pool {
	return Pool{cidr: cidr, first: number(cidr.Addr()) + 2, size: ^uint32(0)>>cidr.Bits() - 2}
}

func number(addr netip.Addr) uint32 { return binary.BigEndian.Uint32(addr.AsSlice()) }

func (p Pool) String() string { return p.cidr.String() }

// Size counts the addresses.
func (p Pool) Size() uint32 { return p.size }

// Holds reports whether addr is one of the addresses.
func (p Pool) Holds(addr netip.Addr) bool { return addr.Is4() && number(addr)-p.first < p.size }

// Choice returns the address that a name asks for at a given try. The tries
// below Size give every address once.
func (p Pool) Choice(name string, try uint32) netip.Addr {
	sum := sha256.Sum256([]byte(name))
	offset := (uint64(binary.BigEndian.Uint32(sum[:])) + uint64(try)) % uint64(p.size)
	var addr [4]byte
	binary.BigEndian.PutUint32(addr[:], p.first+uint32(offset))
	return netip.AddrFrom4(addr)
}
