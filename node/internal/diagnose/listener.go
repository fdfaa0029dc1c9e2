//go:build linux

package diagnose

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// searchPorts is MAX_SEARCH_PORTS of bpf/listener.h.
const searchPorts = 1024

// sockets looks at the sockets of one protocol in one Pod.
type sockets struct {
	program  *ebpf.Program
	link     veth.Link
	protocol policy.Protocol
}

// first returns the first port from first to last on which a socket takes what is sent
// to addr, or zero.
func (s sockets) first(addr netip.Addr, first, last uint16) (uint16, error) {
	const ethernetHeader = 14
	data, err := binary.Append(make([]byte, ethernetHeader), binary.NativeEndian, bpf.ListenerSearch{
		Addr: bpf.AddressOf(addr), NamespaceId: uint32(s.link.PeerNamespace), FirstPort: first, LastPort: last, Proto: uint8(s.protocol),
	})
	if err != nil {
		return 0, err
	}
	port, err := s.program.Run(&ebpf.RunOptions{Data: data})
	if err != nil {
		return 0, fmt.Errorf("run find_listener: %w", err)
	}
	return uint16(port), nil
}

// takes reports whether a socket takes a port on any of the addresses.
func (s sockets) takes(port uint16, addrs ...netip.Addr) (bool, error) {
	for _, addr := range addrs {
		if found, err := s.first(addr, port, port); found != 0 || err != nil {
			return found != 0, err
		}
	}
	return false, nil
}

// list returns the lowest ports on which sockets take what is sent to addr, at most limit of them.
func (s sockets) list(addr netip.Addr, limit int) (ports []uint16, err error) {
	for next := 1; next <= math.MaxUint16 && len(ports) < limit; {
		last := min(next+searchPorts-1, math.MaxUint16)
		found, err := s.first(addr, uint16(next), uint16(last))
		if err != nil {
			return nil, err
		}
		if next = last + 1; found != 0 {
			ports, next = append(ports, found), int(found)+1
		}
	}
	return ports, nil
}
