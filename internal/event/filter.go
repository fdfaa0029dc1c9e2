package event

import (
	"net/netip"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// ParseFilter returns the filter of events under which every expression holds.
func ParseFilter(exprs ...string) (*filter.Filter, error) {
	return filter.Parse(Columns(), exprs...)
}

// Columns describes the cells of a [Row].
func Columns() []filter.Column {
	all := make([]filter.Column, len(columns))
	for i, c := range columns {
		all[i] = filter.Column{Name: c.name, Kind: c.kind, Values: c.values}
	}
	return all
}

// Row is an event as a filter sees it. A *Row is a [filter.Row].
type Row struct {
	Event *nodev1.Event
	Node  string
	// Epoch is the node's epoch now, which "epoch=current" stands for.
	Epoch uint32
}

// Value returns the cell at an index into [Columns].
func (r *Row) Value(column int) filter.Value { return columns[column].value(r) }

// CurrentEpoch returns r.Epoch.
func (r *Row) CurrentEpoch() uint32 { return r.Epoch }

var columns = [...]struct {
	name   string
	kind   filter.Kind
	values []filter.EnumValue
	value  func(*Row) filter.Value
}{
	{"node", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Node) }},
	{"hook", filter.Enum, hooks(), func(r *Row) filter.Value { return enumCell(r.Event.Hook) }},
	{"reason", filter.Enum, reasonValues(), func(r *Row) filter.Value { return numberCell(r.Event.Reason, true) }},
	{"label", filter.Enum, reasonValues(), func(r *Row) filter.Value { return numberCell(r.Event.Reason, true) }},
	{"verdict", filter.Enum, enumValues(nodev1.Verdict_name, VerdictName), func(r *Row) filter.Value { return enumCell(r.Event.Verdict) }},
	{"direction", filter.Enum, enumValues(nodev1.Direction_name, DirectionName), func(r *Row) filter.Value { return enumCell(r.Event.Direction) }},
	{"proto", filter.Protocol, nil, func(r *Row) filter.Value { return numberCell(r.Event.Proto, isIP(r.Event)) }},
	{"saddr", filter.Address, nil, func(r *Row) filter.Value { return addressCell(r.Event.Saddr) }},
	{"sport", filter.Port, nil, func(r *Row) filter.Value { return numberCell(r.Event.Sport, r.hasPorts()) }},
	{"daddr", filter.Address, nil, func(r *Row) filter.Value { return addressCell(r.Event.Daddr) }},
	{"dport", filter.Port, nil, func(r *Row) filter.Value { return numberCell(r.Event.Dport, r.hasPorts()) }},
	{"src_pod", filter.Pod, nil, func(r *Row) filter.Value { return textCell(r.Event.SrcPod) }},
	{"dst_pod", filter.Pod, nil, func(r *Row) filter.Value { return textCell(r.Event.DstPod) }},
	{"src_workload", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.SrcWorkload) }},
	{"dst_workload", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.DstWorkload) }},
	{"service", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.Service) }},
	{"src_name", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.SrcName) }},
	{"dst_name", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.DstName) }},
	{"epoch", filter.Epoch, nil, func(r *Row) filter.Value { return numberCell(r.Event.Epoch, true) }},
	{"policy", filter.Names, nil, func(r *Row) filter.Value { return textCell(r.Event.Policy) }},
	{"rule", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.Rule) }},
	{"cause", filter.Enum, enumValues(nodev1.EventCause_name, CauseName), func(r *Row) filter.Value { return enumCell(r.Event.Cause) }},
	{"note", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.Note) }},
	{"peer_unknown", filter.Bool, nil, func(r *Row) filter.Value { return filter.BoolValue(r.Event.PeerUnknown) }},
	{"vpc_id", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.VpcId, true) }},
	{"length", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.Length, true) }},
	{"ether_type", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.EtherType, hasEtherType(r.Event)) }},
	{"ip_id", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.IpId, isIP(r.Event)) }},
	{"fragment_offset", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.FragmentOffset, r.isFragment()) }},
	{"tcp_flags", filter.Flags, tcpFlags(), func(r *Row) filter.Value { return numberCell(r.Event.TcpFlags, r.hasHeader(policy.TCP)) }},
	{"icmp_type", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.IcmpType, r.hasHeader(Family(r.Event).ICMP())) }},
	{"icmp_code", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.IcmpCode, r.hasHeader(Family(r.Event).ICMP())) }},
	{"real_kind", filter.Enum, enumValues(nodev1.RealKind_name, RealKindName), func(r *Row) filter.Value { return enumCell(r.Event.RealKind) }},
	{"real_addr", filter.Address, nil, func(r *Row) filter.Value { return addressCell(r.Event.RealAddr) }},
	{"real_port", filter.Port, nil, func(r *Row) filter.Value { return numberCell(r.Event.RealPort, r.hasPorts() && r.Event.RealPort != 0) }},
	{"kernel_reason", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.KernelReason) }},
	{"kernel_function", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.KernelFunction) }},
	{"where", filter.Enum, enumValues(nodev1.Place_name, PlaceName), func(r *Row) filter.Value { return enumCell(r.Event.Where) }},
	{"passage", filter.Enum, enumValues(nodev1.Passage_name, PassageName), func(r *Row) filter.Value { return enumCell(r.Event.Passage) }},
	{"interface", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.Interface) }},
	{"count", filter.Number, nil, func(r *Row) filter.Value { return filter.Value{Number: r.Event.Count, Absent: r.Event.Count == 0} }},
	{"mtu", filter.Number, nil, func(r *Row) filter.Value { return numberCell(r.Event.Mtu, r.Event.Mtu != 0) }},
	{"dns_name", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.DnsName) }},
	{"dns_type", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.DnsType) }},
	{"backend_pod", filter.Text, nil, func(r *Row) filter.Value { return textCell(r.Event.BackendPod) }},
}

func (r *Row) isFragment() bool { return r.Event.FragmentOffset > 0 || r.Event.MoreFragments }

// hasPorts is false for ICMP, or port=80 would match a ping with that identifier.
func (r *Row) hasPorts() bool {
	return policy.Protocol(r.Event.Proto&0xff).HasPorts() && r.Event.Sport|r.Event.Dport != 0
}

func (r *Row) hasHeader(p policy.Protocol) bool {
	return policy.Protocol(r.Event.Proto&0xff) == p && r.Event.FragmentOffset == 0
}

func textCell(s string) filter.Value { return filter.Value{Text: s} }

func numberCell(n uint32, present bool) filter.Value {
	return filter.Value{Number: uint64(n), Absent: !present}
}

func enumCell[E ~int32](value E) filter.Value { return numberCell(uint32(value), value > 0) }

func addressCell(b []byte) filter.Value {
	addr, ok := netip.AddrFromSlice(b)
	return filter.Value{Addr: addr, Absent: !ok}
}

// hooks also answers to the labels of conntrack's hooks, so that one filter
// serves both.
func hooks() []filter.EnumValue {
	values := enumValues(nodev1.Hook_name, HookName)
	for i := range values {
		v := &values[i]
		if side, ok := strings.CutPrefix(v.Label, "pod_"); ok {
			v.Aliases = append(v.Aliases, side)
		}
		v.Aliases = append(v.Aliases, "policy_hook_"+v.Label)
	}
	return values
}

// enumValues lists a protobuf enum that counts up from an unspecified zero.
func enumValues[E ~int32](protoNames map[int32]string, name func(E) string) []filter.EnumValue {
	var values []filter.EnumValue
	for n := int32(1); protoNames[n] != ""; n++ {
		values = append(values, filter.EnumValue{Number: uint64(n), Label: name(E(n)), Aliases: []string{protoNames[n]}})
	}
	return values
}

func reasonValues() []filter.EnumValue {
	var values []filter.EnumValue
	for r := range Reasons() {
		values = append(values, filter.EnumValue{Number: uint64(r.Number), Label: r.Label, Short: r.Name})
	}
	return values
}

func tcpFlags() []filter.EnumValue {
	var values []filter.EnumValue
	for bit := uint32(1); bit <= 0x80; bit <<= 1 {
		values = append(values, filter.EnumValue{Number: uint64(bit), Label: string(AppendTCPFlags(nil, bit))})
	}
	return values
}
