package bpf

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// schemaVersion numbers the encoding of a schema, not the layout in it.
const schemaVersion = 1

// schema is what BTF says about the pinned maps. It is pinned beside them,
// since the kernel hands a map's BTF back only to CAP_SYS_ADMIN.
type schema struct {
	Version int              `json:"version"`
	Maps    map[string]shape `json:"maps"`
}

// shape is all of a map's definition but its size.
type shape struct {
	Type  ebpf.MapType `json:"type"`
	Flags uint32       `json:"flags"`
	Key   record       `json:"key"`
	Value record       `json:"value"`
}

// record is a key or a value, with nested structs flattened and padding left out.
type record struct {
	Size   int     `json:"size"`
	Fields []field `json:"fields"`
}

type field struct {
	Name   string            `json:"name"`
	Type   string            `json:"type"`
	Offset int               `json:"offset"`
	Size   int               `json:"size"`
	Enum   map[string]uint64 `json:"enum,omitempty"`
}

func schemaOf(spec *ebpf.CollectionSpec) (schema, error) {
	s := schema{Version: schemaVersion, Maps: map[string]shape{}}
	for name, m := range spec.Maps {
		if isScratch(name) {
			continue
		}
		value := m.Value
		if name == datapathMapEventRing {
			// A ring has no types, but its records outlast the agent too.
			var visit *btf.Struct
			if err := spec.Types.TypeByName("visit", &visit); err != nil {
				return schema{}, err
			}
			value = visit
		}
		sh := shape{Type: m.Type, Flags: m.Flags}
		for r, typ := range map[*record]btf.Type{&sh.Key: m.Key, &sh.Value: value} {
			if err := r.add("", 0, typ); err != nil {
				return schema{}, fmt.Errorf("describe %s: %w", name, err)
			}
		}
		s.Maps[name] = sh
	}
	return s, nil
}

func (r *record) add(name string, offset int, typ btf.Type) error {
	if _, void := typ.(*btf.Void); void || typ == nil || strings.HasSuffix(name, "_pad") {
		return nil
	}
	size, err := btf.Sizeof(typ)
	if err != nil {
		return err
	}
	r.Size = max(r.Size, offset+size)

	f := field{Name: name, Type: typ.TypeName(), Offset: offset, Size: size}
	switch t := btf.UnderlyingType(typ).(type) {
	case *btf.Struct:
		for _, m := range t.Members {
			if err := r.add(strings.TrimPrefix(name+"."+m.Name, "."), offset+int(m.Offset.Bytes()), m.Type); err != nil {
				return err
			}
		}
		return nil
	case *btf.Array:
		if _, ok := btf.UnderlyingType(t.Type).(*btf.Struct); ok {
			for i := range int(t.Nelems) {
				if err := r.add(fmt.Sprintf("%s[%d]", name, i), offset+i*size/int(t.Nelems), t.Type); err != nil {
					return err
				}
			}
			return nil
		}
		f.Type += "[]" + t.Type.TypeName()
	case *btf.Enum:
		f.Enum = map[string]uint64{}
		for _, v := range t.Values {
			f.Enum[v.Name] = v.Value
		}
	}
	r.Fields = append(r.Fields, f)
	return nil
}

func (r record) field(name string) (field, bool) {
	if i := slices.IndexFunc(r.Fields, func(f field) bool { return f.Name == name }); i >= 0 {
		return r.Fields[i], true
	}
	return field{}, false
}

// conversion moves the fields that two records share from one to the other.
type conversion []struct{ from, to, size int }

func convert(from, to record) (conversion, error) {
	var c conversion
	for _, f := range to.Fields {
		old, ok := from.field(f.Name)
		if !ok {
			continue
		}
		if old.Type != f.Type || old.Size != f.Size {
			return nil, fmt.Errorf("field %q has changed its type", f.Name)
		}
		for name, number := range old.Enum {
			if now, ok := f.Enum[name]; !ok || now != number {
				return nil, fmt.Errorf("%s has changed its number", name)
			}
		}
		c = append(c, conversion{{old.Offset, f.Offset, f.Size}}...)
	}
	return c, nil
}

// apply leaves the other fields of to as they are.
func (c conversion) apply(from, to []byte) {
	for _, f := range c {
		copy(to[f.to:f.to+f.size], from[f.from:])
	}
}

// convertEntries says how the entries of one shape become those of another.
// Values may gain and lose fields. Keys may only reorder theirs.
func convertEntries(from, to shape) (key, value conversion, err error) {
	if key, err = convert(from.Key, to.Key); err != nil {
		return nil, nil, err
	}
	if len(key) != len(from.Key.Fields) || len(key) != len(to.Key.Fields) {
		return nil, nil, errors.New("its key has other fields")
	}
	if value, err = convert(from.Value, to.Value); err == nil && len(value) == 0 {
		err = errors.New("its value has none of the old fields")
	}
	return key, value, err
}
