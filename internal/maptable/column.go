package maptable

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
)

var wireKinds = map[filter.Kind]nodev1.ColumnKind{
	filter.Number:   nodev1.ColumnKind_COLUMN_KIND_NUMBER,
	filter.Text:     nodev1.ColumnKind_COLUMN_KIND_TEXT,
	filter.Bool:     nodev1.ColumnKind_COLUMN_KIND_BOOL,
	filter.Enum:     nodev1.ColumnKind_COLUMN_KIND_ENUM,
	filter.Address:  nodev1.ColumnKind_COLUMN_KIND_ADDRESS,
	filter.Port:     nodev1.ColumnKind_COLUMN_KIND_PORT,
	filter.Protocol: nodev1.ColumnKind_COLUMN_KIND_PROTOCOL,
	filter.Epoch:    nodev1.ColumnKind_COLUMN_KIND_EPOCH,
	filter.Duration: nodev1.ColumnKind_COLUMN_KIND_DURATION,
	filter.Pod:      nodev1.ColumnKind_COLUMN_KIND_POD,
	filter.Names:    nodev1.ColumnKind_COLUMN_KIND_NAMES,
	filter.Flags:    nodev1.ColumnKind_COLUMN_KIND_FLAGS,
	filter.Prefix:   nodev1.ColumnKind_COLUMN_KIND_PREFIX,
}

// EncodeColumn returns the column as the API describes it.
func EncodeColumn(c filter.Column, role nodev1.ColumnRole) *nodev1.Column {
	out := &nodev1.Column{Name: c.Name, Kind: wireKinds[c.Kind], Role: role}
	for _, v := range c.Values {
		out.Values = append(out.Values, &nodev1.EnumValue{Number: v.Number, Label: v.Label, Short: v.Short, Aliases: v.Aliases})
	}
	return out
}

// Columns returns a map's columns. A kind from a newer agent reads as a number.
func Columns(m *nodev1.Map) []filter.Column {
	columns := make([]filter.Column, len(m.GetColumns()))
	for i, c := range m.GetColumns() {
		out := &columns[i]
		out.Name = c.GetName()
		for kind, wire := range wireKinds {
			if wire == c.GetKind() {
				out.Kind = kind
			}
		}
		for _, v := range c.GetValues() {
			out.Values = append(out.Values, filter.EnumValue{Number: v.GetNumber(), Label: v.GetLabel(), Short: v.GetShort(), Aliases: v.GetAliases()})
		}
	}
	return columns
}
