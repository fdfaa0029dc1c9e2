package bpf

import (
	"encoding/binary"
	"net/netip"
)

// Address is an address of either family, as types.h describes it. Its zero value is no address.
type Address = datapathAddress

// AddressOf returns an address as the programs hold it.
func AddressOf(addr netip.Addr) Address {
	if !addr.IsValid() {
		return Address{}
	}
	b := addr.As16()
	return Address{Halves: [2]uint64{binary.NativeEndian.Uint64(b[:8]), binary.NativeEndian.Uint64(b[8:])}}
}

// Addr undoes AddressOf. The programs do not tell :: from no address, and this returns the latter.
func (a Address) Addr() netip.Addr {
	if a == (Address{}) {
		return netip.Addr{}
	}
	var b [16]byte
	binary.NativeEndian.PutUint64(b[:8], a.Halves[0])
	binary.NativeEndian.PutUint64(b[8:], a.Halves[1])
	return netip.AddrFrom16(b).Unmap()
}

// Addr is [Address.Addr] for the watcher's records.
func (a watcherAddress) Addr() netip.Addr { return Address(a).Addr() }

// Addrs returns the Pod's addresses, IPv4 first.
func (e *Endpoint) Addrs() (addrs []netip.Addr) {
	if e.Addr != 0 {
		addrs = append(addrs, ToAddr(e.Addr))
	}
	if e.Addr6 != (Address{}) {
		addrs = append(addrs, e.Addr6.Addr())
	}
	return addrs
}

// FromAddr returns an IPv4 address as the maps hold it, and zero for any other.
func FromAddr(addr netip.Addr) uint32 {
	if !addr.Is4() {
		return 0
	}
	b := addr.As4()
	return binary.NativeEndian.Uint32(b[:])
}

// ToAddr undoes FromAddr.
func ToAddr(addr uint32) netip.Addr {
	var b [4]byte
	binary.NativeEndian.PutUint32(b[:], addr)
	return netip.AddrFrom4(b)
}

// SwapPort converts a port between host and network order.
func SwapPort(port uint16) uint16 {
	var b [2]byte
	binary.BigEndian.PutUint16(b[:], port)
	return binary.NativeEndian.Uint16(b[:])
}
