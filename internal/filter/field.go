package filter

import (
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/text"
)

// field is what a term names: one column, or several for an alias.
type field struct {
	name    string
	kind    Kind
	schema  []Column
	columns []int
	// namespace narrows columns of Pods, workloads, Services and other peers to their namespace.
	namespace bool
	naming    naming
	// byFamily has columns of addresses take ipv4 and ipv6 as their values.
	byFamily bool
}

func (f *field) kindOf(column int) Kind { return f.schema[column].Kind }

func (f *field) values() []EnumValue { return f.schema[f.columns[0]].Values }

// fields lists the aliases that apply to the columns, then the columns. An
// alias wins over a column of the same name, which it includes.
func fields(columns []Column) []field {
	var all []field
	index := func(name string) int { return slices.IndexFunc(all, func(f field) bool { return f.name == name }) }
	add := func(name string, column int, namespace bool) {
		i := index(name)
		if i < 0 {
			i = len(all)
			all = append(all, field{name: name, kind: columns[column].Kind, schema: columns, namespace: namespace})
			if !namespace {
				all[i].naming = columns[column].naming()
			}
		}
		f := &all[i]
		sameKind := namespace && f.namespace || f.kind == columns[column].Kind || f.kind.IsAddr() && columns[column].Kind.IsAddr()
		if sameKind && !slices.Contains(f.columns, column) {
			f.columns = append(f.columns, column)
		}
	}
	for i, c := range columns {
		switch {
		case c.Kind == Pod && c.naming() == plain:
			add("pod", i, false)
			add("ns", i, true)
		case c.naming() == workloads:
			add("workload", i, false)
			add("ns", i, true)
		case c.naming() == services:
			add("ns", i, true)
		case c.naming() == peers:
			add("name", i, false)
			add("ns", i, true)
		case c.Kind.IsAddr():
			add("ip", i, false)
		case c.Kind == Port:
			add("port", i, false)
		}
	}
	for i, c := range columns {
		add(c.Name, i, false)
		if end, ok := strings.CutSuffix(c.Name, "_pod"); ok && c.Kind == Pod {
			add(end+"_ns", i, true)
		} else if end, ok := strings.CutSuffix(c.Name, "_workload"); ok && c.Kind.IsText() {
			add(end+"_ns", i, true)
		} else if end, ok := strings.CutSuffix(c.Name, "_name"); ok && c.naming() == peers && end != "peer" {
			add(end+"_ns", i, true)
		} else if c.naming() == services {
			add("dst_ns", i, true)
		}
	}
	// A column that states the family wins over what the addresses say.
	if ip := index("ip"); ip >= 0 && index("family") < 0 {
		family := all[ip]
		family.name, family.byFamily = "family", true
		all = append(all, family)
	}
	return all
}

func findField(columns []Column, name string) (field, bool) {
	for _, f := range fields(columns) {
		if strings.EqualFold(f.name, name) {
			return f, true
		}
	}
	return field{}, false
}

func fieldNames(columns []Column) []string {
	return text.Names(fields(columns), func(f field) string { return f.name })
}

// choices lists the names that the field takes as values, as one would type them.
func (f *field) choices() []string {
	var names []string
	switch f.kind {
	case Bool:
		return []string{"true", "false"}
	case Epoch:
		return []string{"current"}
	case Address, Prefix:
		for _, family := range families {
			if f.byFamily && family.addresses.IsValid() {
				names = append(names, family.name)
			}
		}
	case Protocol:
		for _, name := range protocolNames {
			if name != "" {
				names = append(names, fold(name))
			}
		}
		for _, family := range families {
			if f.family(family.name) != nil {
				names = append(names, family.name)
			}
		}
	default:
		for _, v := range f.values() {
			names = append(names, canonical(v.Name()))
		}
	}
	return names
}

// canonical makes "policy drop (not ipv4)" and policy_drop_not_ipv4 the same name.
func canonical(name string) string {
	return strings.Join(strings.FieldsFunc(fold(name), func(r rune) bool { return strings.ContainsRune(" _-(),", r) }), "_")
}
