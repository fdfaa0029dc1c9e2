//go:build linux

package mapview

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// derive returns the columns that put names to a map's numbers. They follow from
// the types of its fields, so that a new map gets them too.
func derive(mapName string, fields []field) []column {
	named := func(name string) *field { return fieldNamed(fields, name) }
	vpc := findField(fields, func(f field) bool { return f.is("vpc_id_t") })
	endpoint, addr := named("endpoint"), named("addr")

	var columns []column
	switch mapName {
	case conntrackMap:
		columns = conntrackColumns()
	case natMap:
		columns = natColumns()
	default:
		for _, end := range [][2]string{{"src_pod", "saddr"}, {"dst_pod", "daddr"}} {
			if f := named(end[1]); f != nil && vpc != nil {
				columns = append(columns, text(end[0], filter.Pod, func(r *row) string { return r.ownerAt(vpc, f).Name }))
			}
		}
	}
	if seen := named("last_seen_ns"); seen != nil && mapName != conntrackMap {
		columns = append(columns, duration("age", func(r *row) time.Duration { return r.since(seen.number(r)) }))
	}

	switch {
	case endpoint != nil:
		columns = append(columns, text("pod", filter.Pod, func(r *row) string { return r.endpoints.get(uint32(endpoint.number(r))) }))
	case vpc != nil && addr != nil && named("network") == nil && named("leads_out") == nil && named("backends") == nil: // Those are a gateway, a route and a Service.
		columns = append(columns, text("pod", filter.Pod, func(r *row) string { return r.ownerAt(vpc, addr).Name }))
	}
	if vpc != nil {
		columns = append(columns, text("vpc", filter.Text, func(r *row) string { return r.vpcs.get(uint32(vpc.number(r))) }))
		if addr != nil && named("pod_id") != nil {
			columns = append(columns, text("groups", filter.Names, func(r *row) string { return strings.Join(r.ownerAt(vpc, addr).Groups, ",") }))
		}
	}
	if proto, port := named("proto"), named("port"); proto != nil && port != nil && port.masked {
		columns = append(columns, text("match", filter.Text, func(r *row) string { return portMatch(r, proto, port) }))
	}
	if sets := slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return !f.is("set_id_t") }); len(sets) > 0 {
		columns = append(columns, text("policy", filter.Names, func(r *row) string { return policies(r, sets) }))
	}
	switch mapName {
	case conntrackMap:
		columns = append(columns, nameColumns(ctEnd(bpf.HookPodEgress), ctEnd(bpf.HookPodIngress), ctService)...)
	case fragmentMap:
		columns = append(columns, fragmentNames(vpc, named)...)
	}
	if vpc != nil && addr != nil && named("pod_id") != nil {
		columns = append(columns, text("peer_name", filter.Text, func(r *row) string {
			return r.nameAt(0, uint32(vpc.number(r)), bpf.AddressOf(addr.addr(r)))
		}))
	}
	return columns
}

func text(name string, kind filter.Kind, get func(*row) string) column {
	return column{Column: filter.Column{Name: name, Kind: kind}, role: roleDerived, text: get}
}

// duration is never negative: an entry may be newer than the dump's clock, or
// expired and not yet swept.
func duration(name string, get func(*row) time.Duration) column {
	return column{Column: filter.Column{Name: name, Kind: filter.Duration}, role: roleDerived, number: func(r *row) uint64 {
		return uint64(max(get(r), 0))
	}}
}

// portMatch spells out the traffic that a prefix of (protocol, port) covers.
func portMatch(r *row, proto, port *field) string {
	if proto.covered(r) == 0 {
		return policy.AnyProtocol.String()
	}
	name := policy.Protocol(proto.number(r)).String()
	rest := uint64(0xffff) >> port.covered(r)
	switch first := port.port(r) &^ rest; rest {
	case 0xffff:
		return name
	case 0:
		return fmt.Sprintf("%s/%d", name, first)
	default:
		return fmt.Sprintf("%s/%d-%d", name, first, first|rest)
	}
}

// policies lists the objects behind all of a row's rule sets, once each.
func policies(r *row, sets []field) string {
	var objects []string
	for _, f := range sets {
		for i := range f.count {
			if id := f.element(r, i); id != 0 {
				for object := range strings.SplitSeq(r.policies.get(id), ",") {
					if object != "" && !slices.Contains(objects, object) {
						objects = append(objects, object)
					}
				}
			}
		}
	}
	return strings.Join(objects, ",")
}
