//go:build linux

package mapview

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// column decodes its cell only when a filter or the output asks for it.
type column struct {
	filter.Column
	role nodev1.ColumnRole
	// A column has the one of these that suits its kind.
	number func(*row) uint64
	text   func(*row) string
	cell   func(*row) filter.Value
}

// column chooses how to show a field, by the names of its type.
func (f *field) column() column {
	c := column{Column: filter.Column{Name: f.name}, role: f.role}
	switch {
	case f.is("mac_t"):
		c.Kind = filter.Text
		c.text = func(r *row) string { return net.HardwareAddr(f.bytes(r)[:f.count]).String() }
	case f.is("rule_bits_t"):
		c.Kind, c.text = filter.Names, f.list(setBits)
	case f.is("reason_counts_t"):
		c.Kind, c.text = filter.Names, f.list(func(slot int, n uint64) []string { return count(int(bpf.ReasonAt(slot)), n) })
	case f.is("set_id_t"), f.is("class_id_t"):
		// As JSON numbers, 64-bit digests would lose digits in jq.
		c.Kind, c.text = filter.Names, f.list(func(_ int, id uint64) []string { return []string{fmt.Sprintf("%016x", id)} })
	case f.count > 1:
		c.Kind, c.text = filter.Names, f.list(count)
	case f.isAddress() && f.masked:
		c.Kind = filter.Prefix
		c.cell = func(r *row) filter.Value {
			// The length of an IPv4 prefix in a wide field includes the bits that map it into IPv6.
			addr := f.addr(r)
			return filter.Value{Addr: addr, Number: uint64(max(0, f.covered(r)-(8*f.size-addr.BitLen())))}
		}
	case f.isAddress():
		c.Kind = filter.Address
		c.cell = func(r *row) filter.Value { return filter.Value{Addr: f.addr(r)} }
	case f.is("port_t"):
		c.Kind, c.number = filter.Port, f.port
	case f.is("proto_t"):
		c.Kind = filter.Protocol
	case f.is("flag_t"):
		c.Kind = filter.Bool
	case f.is("epoch_t"):
		c.Kind = filter.Epoch
	case f.is("tcp_flags_t"):
		c.Kind = filter.Flags
		for bit, name := range []string{"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"} {
			c.Values = append(c.Values, filter.EnumValue{Number: 1 << bit, Label: name})
		}
	case f.enum != nil:
		c.Kind, c.Values = filter.Enum, enumValues(f.enum)
	}
	if c.number == nil && c.text == nil && c.cell == nil {
		c.number = f.reader()
	}
	return c
}

// addr returns the field as an address. In a value, a wide one that is zero is none.
func (f *field) addr(r *row) netip.Addr {
	if f.size == net.IPv4len {
		return netip.AddrFrom4([net.IPv4len]byte(f.bytes(r)))
	}
	addr := netip.AddrFrom16([net.IPv6len]byte(f.bytes(r)))
	if f.role == roleValue && addr == netip.IPv6Unspecified() {
		return netip.Addr{}
	}
	return addr.Unmap()
}

// fieldColumns returns a column for each field. The row of a Pod or a backend that has
// only IPv6 shows no IPv4 address, where its zeros would read as 0.0.0.0.
func fieldColumns(fields []field) (columns []column) {
	addr, addr6 := fieldNamed(fields, "addr"), fieldNamed(fields, "addr6")
	for _, f := range fields {
		c := f.column()
		if cell := c.cell; addr6 != nil && f.is("ipv4_t") {
			c.cell = func(r *row) filter.Value {
				if addr.number(r) == 0 && addr6.addr(r).IsValid() {
					return filter.Value{}
				}
				return cell(r)
			}
		}
		columns = append(columns, c)
	}
	return columns
}

func (f *field) port(r *row) uint64 { return uint64(binary.BigEndian.Uint16(f.bytes(r))) }

// list shows an array as the items that its non-zero elements give.
func (f *field) list(items func(index int, n uint64) []string) func(*row) string {
	return func(r *row) string {
		var all []string
		for i := range f.count {
			if n := f.element(r, i); n != 0 {
				all = append(all, items(i, n)...)
			}
		}
		return strings.Join(all, ",")
	}
}

func count(of int, n uint64) []string { return []string{fmt.Sprintf("%d:%d", of, n)} }

func setBits(word int, bits uint64) []string {
	var set []string
	for bit := range 64 {
		if bits>>bit&1 != 0 {
			set = append(set, strconv.Itoa(word*64+bit))
		}
	}
	return set
}

// enumValues shortens each label by the prefix that all of them share.
func enumValues(e *btf.Enum) []filter.EnumValue {
	prefix := ""
	for i, v := range e.Values {
		if i == 0 {
			prefix = v.Name[:strings.LastIndex(v.Name, "_")+1]
		}
		for !strings.HasPrefix(v.Name, prefix) {
			prefix = prefix[:strings.LastIndex(prefix[:len(prefix)-1], "_")+1]
		}
	}
	var values []filter.EnumValue
	for _, v := range e.Values {
		value := filter.EnumValue{Number: v.Value, Label: v.Name, Short: strings.ToLower(v.Name[len(prefix):])}
		if side, ok := strings.CutPrefix(value.Short, "pod_"); ok {
			value.Aliases = []string{side}
		}
		if e.Name == "flow_direction" {
			// A direction reads the same in a dump as in an event.
			value.Label, value.Aliases = value.Short, []string{v.Name}
		}
		values = append(values, value)
	}
	return values
}
