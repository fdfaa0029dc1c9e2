//go:build linux

package pipeline

import (
	"fmt"
	"math"
	"net/netip"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// traceFilter refuses what the programs would read as a different trace.
func traceFilter(req *nodev1.TraceRequest) (*bpf.TraceFilter, error) {
	f := &bpf.TraceFilter{VpcId: req.GetVpcId()}
	var err error
	if f.Saddr, err = traceAddress(req.GetSaddr()); err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	if f.Daddr, err = traceAddress(req.GetDaddr()); err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	proto, port := req.GetProto(), req.GetPort()
	if proto > math.MaxUint8 {
		return nil, fmt.Errorf("protocol %d is not from 0 to 255", proto)
	}
	if port > math.MaxUint16 {
		return nil, fmt.Errorf("port %d is not from 0 to 65535", port)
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

func traceAddress(b []byte) (uint32, error) {
	if len(b) == 0 {
		return 0, nil
	}
	addr, ok := netip.AddrFromSlice(b)
	switch addr = addr.Unmap(); {
	case !ok:
		return 0, fmt.Errorf("an address has 4 or 16 bytes, not %d", len(b))
	case !addr.Is4():
		return 0, fmt.Errorf("%s is not IPv4, and only IPv4 is traced", addr)
	case addr.IsUnspecified():
		return 0, fmt.Errorf("%s cannot be traced: leave the address out to match any", addr)
	}
	return bpf.FromAddr(addr), nil
}
