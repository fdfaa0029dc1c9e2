//go:build linux

package mapview

import (
	"cmp"
	"net/netip"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
)

const fragmentMap = "ipv4_frag_map"

// end reads the names of one end of a row's flow.
type end struct{ pod, workload, name func(*row) string }

// nameColumns returns the columns that name a flow as an event does.
func nameColumns(src, dst end, service func(*row) string) []column {
	return []column{
		text("src_workload", filter.Text, src.workload), text("dst_workload", filter.Text, dst.workload),
		text("service", filter.Text, service),
		text("src_name", filter.Text, src.name), text("dst_name", filter.Text, dst.name),
	}
}

// fragmentNames returns those columns for fragments. An entry does not say whose hook made it,
// nor whether it is of a request, so it has no DNS name, and either end may be the Service.
func fragmentNames(vpc *field, named func(string) *field) []column {
	proto := named("proto")
	side := func(addr, port *field) (end, func(*row) string) {
		names := end{
			workload: func(r *row) string { return r.ownerAt(vpc, addr).Workload },
			name:     func(r *row) string { return r.nameAt(0, uint32(vpc.number(r)), bpf.AddressOf(addr.addr(r))) },
		}
		return names, func(r *row) string {
			return r.serviceAt(uint32(vpc.number(r)), uint8(proto.number(r)), bpf.AddressOf(addr.addr(r)), uint16(port.number(r)))
		}
	}
	src, fromService := side(named("saddr"), named("sport"))
	dst, toService := side(named("daddr"), named("dport"))
	return nameColumns(src, dst, func(r *row) string { return cmp.Or(toService(r), fromService(r)) })
}

func (r *row) nameAt(endpoint, vpcID uint32, addr bpf.Address) string {
	if r.ends == nil {
		return ""
	}
	return r.ends.Peer(endpoint, vpcID, addr.Addr()).Name
}

// serviceAt takes the port as the maps hold it.
func (r *row) serviceAt(vpcID uint32, proto uint8, addr bpf.Address, port uint16) string {
	if r.ends == nil {
		return ""
	}
	return r.services.get(qualified{addr, uint64(vpcID)<<24 | uint64(port)<<8 | uint64(proto)})
}

func (r *row) askService(key qualified) string {
	return r.ends.Service(uint32(key.by>>24), uint8(key.by), netip.AddrPortFrom(key.addr.Addr(), bpf.SwapPort(uint16(key.by>>8))))
}

func (r *row) askWorkload(endpoint uint32) string {
	if r.ends == nil {
		return ""
	}
	return r.ends.Own(endpoint).Workload
}
