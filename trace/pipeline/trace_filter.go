//go:build linux

package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// traceFilter refuses what the programs would read as a different trace.
func traceFilter(req *nodev1.TraceRequest) (*bpf.TraceFilter, error) {
	from, err := traceAddress(req.GetSaddr())
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	to, err := traceAddress(req.GetDaddr())
	if err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	family, err := traceFamily(req.GetFamily(), from, to)
	if err != nil {
		return nil, err
	}
	f := &bpf.TraceFilter{VpcId: req.GetVpcId(), Family: uint32(family)}
	if family == policy.IPv6 {
		f.Saddr6, f.Daddr6 = bpf.AddressOf(from), bpf.AddressOf(to)
	} else {
		f.Saddr, f.Daddr = bpf.FromAddr(from), bpf.FromAddr(to)
	}
	if err := addSecondAddresses(f, req); err != nil {
		return nil, err
	}

	proto, port := req.GetProto(), req.GetPort()
	if proto > math.MaxUint8 {
		return nil, fmt.Errorf("protocol %d is not from 0 to 255", proto)
	}
	if port > math.MaxUint16 {
		return nil, fmt.Errorf("port %d is not from 0 to 65535", port)
	}
	if policy.Protocol(proto) == policy.ICMP {
		proto = uint32(family.ICMP())
	}
	if req.Proto != nil {
		f.Proto, f.HasProto = uint8(proto), 1
	}
	if req.Port != nil {
		if p := policy.Protocol(f.Proto); req.Proto != nil && !p.HasPorts() {
			return nil, fmt.Errorf("protocol %s has no ports: leave the port out", p)
		}
		f.Port, f.HasPort = bpf.SwapPort(uint16(port)), 1
	}
	return f, nil
}

// traceAddress returns the zero address for no bytes.
func traceAddress(b []byte) (netip.Addr, error) {
	addr, ok := netip.AddrFromSlice(b)
	switch addr = addr.Unmap(); {
	case !ok && len(b) > 0:
		return addr, fmt.Errorf("an address has 4 or 16 bytes, not %d", len(b))
	case addr.IsUnspecified():
		return addr, fmt.Errorf("%s cannot be traced: leave the address out to match any", addr)
	}
	return addr, nil
}

// traceFamily returns the family that was asked for, or else that of the addresses. It is zero for both families.
func traceFamily(asked uint32, addrs ...netip.Addr) (policy.Family, error) {
	if asked != 0 && asked != uint32(policy.IPv4) && asked != uint32(policy.IPv6) {
		return 0, fmt.Errorf("family %d is neither 4 nor 6", asked)
	}
	family := policy.Family(asked)
	for _, addr := range addrs {
		if family = cmp.Or(family, policy.FamilyOf(addr)); addr.IsValid() && policy.FamilyOf(addr) != family {
			return 0, fmt.Errorf("%s is not %s, as the rest of the trace is", addr, family)
		}
	}
	return family, nil
}

// addSecondAddresses widens a filter of IPv4 ends to both families, if the request has their IPv6 addresses.
func addSecondAddresses(f *bpf.TraceFilter, req *nodev1.TraceRequest) error {
	if len(req.GetSecondSaddr())+len(req.GetSecondDaddr()) == 0 {
		return nil
	}
	from, _ := netip.AddrFromSlice(req.GetSecondSaddr())
	to, _ := netip.AddrFromSlice(req.GetSecondDaddr())
	if req.GetFamily() != 0 || f.Family != uint32(policy.IPv4) || from.Is6() != (f.Saddr != 0) || to.Is6() != (f.Daddr != 0) {
		return errors.New("a trace of both families gives each of its ends an IPv4 address and a second, IPv6 one")
	}
	f.Family, f.Saddr6, f.Daddr6 = 0, bpf.AddressOf(from), bpf.AddressOf(to)
	return nil
}
