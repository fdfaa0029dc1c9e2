package filter

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Kind says which field of a Value a column uses, how it reads as text and
// what a term may compare it with.
type Kind uint8

// Kinds use Value.Number unless they say otherwise.
const (
	// Number takes numbers and ranges such as 80-90.
	Number Kind = iota
	// Text uses Value.Text. It is compared whole, in any case, with * as a wildcard.
	Text
	// Bool is false for zero.
	Bool
	// Enum takes the names and numbers in Column.Values.
	Enum
	// Address uses Value.Addr, takes CIDRs, and answers to "ip".
	Address
	// Port is a Number up to 65535 that answers to "port".
	Port
	// Protocol is an IP protocol number.
	Protocol
	// Epoch is a Number that also takes "current".
	Epoch
	// Duration is in nanoseconds.
	Duration
	// Pod uses Value.Text for NAMESPACE/NAME. It also takes NAME alone, and
	// answers to "pod" and "ns".
	Pod
	// Names uses Value.Text for a comma-separated list, such as
	// "SecurityGroup/a,SecurityGroup/b". It takes any one item, or what
	// follows a slash in it.
	Names
	// Flags is a set of the bits in Column.Values.
	Flags
	// Prefix uses Value.Addr, with Value.Number as the length. It takes the
	// addresses and CIDRs that it overlaps, and answers to "ip".
	Prefix
)

// IsText reports whether the kind uses Value.Text.
func (k Kind) IsText() bool { return k == Text || k == Pod || k == Names }

// IsAddr reports whether the kind uses Value.Addr.
func (k Kind) IsAddr() bool { return k == Address || k == Prefix }

// Column describes one field of the rows that a filter is for.
type Column struct {
	// Name is in lower case.
	Name string
	Kind Kind
	// Values names the numbers of an Enum, or the bits of Flags.
	Values []EnumValue
}

// EnumValue names one number. A term may give any of its names, in any case
// and with underscores for spaces.
type EnumValue struct {
	Number uint64
	// Label is the full name, such as POLICY_HOOK_POD_INGRESS or "acl drop".
	Label string
	// Short, if set, is shown in place of Label: pod_ingress.
	Short string
	// Aliases are accepted and never shown: ingress.
	Aliases []string
}

// Name returns the name that people see.
func (v EnumValue) Name() string { return cmp.Or(v.Short, v.Label) }

// Value is one cell. Its column's Kind says which field counts.
type Value struct {
	Number uint64
	Text   string
	Addr   netip.Addr
	// Absent marks a number that the row lacks, such as the port of a GRE
	// packet. It has no text, and only != holds for it.
	Absent bool
}

// BoolValue returns the cell of a Bool column.
func BoolValue(b bool) Value {
	if b {
		return Value{Number: 1}
	}
	return Value{}
}

// Row gives a filter the cells that it asks for. Implement it on a pointer, or
// passing it will allocate.
type Row interface {
	// Value returns the cell at an index into the columns given to Parse.
	Value(column int) Value
	// CurrentEpoch returns the epoch of the node that the row came from.
	CurrentEpoch() uint32
}

// Lookup returns the names of a number, or nil if it has none.
func (c *Column) Lookup(n uint64) *EnumValue {
	for i := range c.Values {
		if c.Values[i].Number == n {
			return &c.Values[i]
		}
	}
	return nil
}

// Text returns a cell as people read it.
func (c *Column) Text(v Value) string {
	if c.Kind.IsText() {
		return v.Text
	}
	var buf [textBuffer]byte
	return string(c.AppendText(buf[:0], v))
}

// textBuffer holds the text of any number, address or set of TCP flags.
const textBuffer = 128

// AppendText appends what Text returns.
func (c *Column) AppendText(b []byte, v Value) []byte {
	if v.Absent {
		return b
	}
	switch c.Kind {
	case Text, Pod, Names:
		return append(b, v.Text...)
	case Bool:
		return strconv.AppendBool(b, v.Number != 0)
	case Address:
		return v.Addr.AppendTo(b)
	case Prefix:
		if !v.Addr.IsValid() {
			return b
		}
		b = append(v.Addr.AppendTo(b), '/')
	case Duration:
		return appendDuration(b, time.Duration(v.Number))
	case Flags:
		return c.appendFlags(b, v.Number)
	case Protocol:
		if v.Number < uint64(len(protocolNames)) && protocolNames[v.Number] != "" {
			return append(b, protocolNames[v.Number]...)
		}
	case Enum:
		if e := c.Lookup(v.Number); e != nil {
			return append(b, e.Name()...)
		}
	case Number, Port, Epoch:
	}
	return strconv.AppendUint(b, v.Number, 10)
}

// Compare orders two cells of the column. Absent cells come first.
func (c *Column) Compare(a, b Value) int {
	switch {
	case a.Absent || b.Absent:
		return cmp.Compare(BoolValue(b.Absent).Number, BoolValue(a.Absent).Number)
	case c.Kind.IsText():
		return strings.Compare(a.Text, b.Text)
	}
	return cmp.Or(a.Addr.Compare(b.Addr), cmp.Compare(a.Number, b.Number))
}

var protocolNames = func() (names [256]string) {
	for _, p := range policy.NamedProtocols() {
		names[p] = strings.ToUpper(p.String())
	}
	return names
}()

func (c *Column) appendFlags(b []byte, bits uint64) []byte {
	start := len(b)
	for i := range c.Values {
		if flag := &c.Values[i]; bits&flag.Number != 0 {
			b = append(append(b, flag.Name()...), ',')
			bits &^= flag.Number
		}
	}
	if bits != 0 {
		return strconv.AppendUint(append(b, "0x"...), bits, 16)
	}
	return b[:max(start, len(b)-1)]
}

// appendDuration keeps the two largest units, in a form that a term accepts.
func appendDuration(b []byte, d time.Duration) []byte {
	unit := func(b []byte, n time.Duration, name string) []byte {
		return append(strconv.AppendInt(b, int64(n), 10), name...)
	}
	switch {
	case d >= time.Hour:
		return unit(unit(b, d/time.Hour, "h"), d%time.Hour/time.Minute, "m")
	case d >= time.Minute:
		return unit(unit(b, d/time.Minute, "m"), d%time.Minute/time.Second, "s")
	case d >= time.Second || d == 0:
		return unit(b, d/time.Second, "s")
	}
	return unit(b, d/time.Millisecond, "ms")
}
