//go:build linux

package mapview

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

const (
	roleKey     = nodev1.ColumnRole_COLUMN_ROLE_KEY
	roleValue   = nodev1.ColumnRole_COLUMN_ROLE_VALUE
	roleDerived = nodev1.ColumnRole_COLUMN_ROLE_DERIVED
)

// wideAddress is the struct that holds an address of either family.
const wideAddress = "address"

// field is an address, a number or an array of numbers in a map's key or value.
type field struct {
	name string
	role nodev1.ColumnRole
	// typedefs are the names that its type goes by, the outermost first. An array
	// has those of its elements too.
	typedefs []string
	enum     *btf.Enum
	// It has count numbers of size bytes each.
	offset, size, count int
	// masked says that it is in the key of a trie, where prefixlen may cover only
	// a part of it.
	masked bool
}

// layout returns the fields of a map that are shown. Those of a nested struct
// take its name as a prefix.
func layout(spec *ebpf.MapSpec) ([]field, error) {
	if spec.KeySize == 0 {
		return nil, nil
	}
	// The hash of single ports has the keys of its sibling, which is a trie.
	masked := spec.Type == ebpf.LPMTrie || withoutFamily(spec.Name) == "policy_port_map"
	key, err := flatten(field{role: roleKey, count: 1, masked: masked}, spec.Key)
	if err != nil {
		return nil, err
	}
	value, err := flatten(field{role: roleValue, count: 1}, spec.Value)
	return append(key, value...), err
}

func flatten(f field, t btf.Type) ([]field, error) {
	switch t := t.(type) {
	case *btf.Typedef:
		f.typedefs = append(slices.Clip(f.typedefs), t.Name)
		return flatten(f, t.Type)
	case *btf.Const:
		return flatten(f, t.Type)
	case *btf.Volatile:
		return flatten(f, t.Type)
	case *btf.Array:
		f.count *= int(t.Nelems)
		return flatten(f, t.Type)
	case *btf.Struct:
		if t.Name != wideAddress {
			return flattenMembers(f, t)
		}
		f.size, f.typedefs = int(t.Size), append(slices.Clip(f.typedefs), t.Name)
	case *btf.Enum:
		f.size, f.enum = int(t.Size), t
	case *btf.Int:
		f.size = int(t.Size)
	}
	if f.size == 0 || f.size > 8 && !f.isAddress() {
		return nil, fmt.Errorf("field %q: cannot show type %v", f.name, t)
	}
	if f.name == "" {
		f.name = f.bareName()
	}
	return []field{f}, nil
}

func flattenMembers(parent field, s *btf.Struct) ([]field, error) {
	var fields []field
	for _, m := range s.Members {
		if strings.HasPrefix(m.Name, "_") {
			continue
		}
		f := parent
		f.name = strings.Trim(parent.name+"_"+m.Name, "_")
		f.offset += int(m.Offset.Bytes())
		f.typedefs = nil
		if m.BitfieldSize != 0 || parent.count != 1 {
			return nil, fmt.Errorf("field %q: cannot show a bit field or an array of structs", f.name)
		}
		inner, err := flatten(f, m.Type)
		if err != nil {
			return nil, err
		}
		fields = append(fields, inner...)
	}
	return fields, nil
}

// bareName names a key or value that is not a struct, after its typedef.
func (f field) bareName() string {
	switch {
	case f.isAddress():
		return "addr"
	case len(f.typedefs) > 0 && !strings.HasPrefix(f.typedefs[0], "_"):
		return strings.TrimSuffix(f.typedefs[0], "_t")
	case f.role == roleKey:
		return "key"
	}
	return "value"
}

func (f field) is(typedef string) bool { return slices.Contains(f.typedefs, typedef) }

func (f field) isAddress() bool { return f.is("ipv4_t") || f.is(wideAddress) }

// findField returns the first field that matches, or nil.
func findField(fields []field, match func(field) bool) *field {
	if i := slices.IndexFunc(fields, match); i >= 0 {
		return &fields[i]
	}
	return nil
}

func fieldNamed(fields []field, name string) *field {
	return findField(fields, func(f field) bool { return f.name == name })
}

// bytes returns the row's bytes from the field on.
func (f *field) bytes(r *row) []byte {
	if f.role == roleKey {
		return r.key[f.offset:]
	}
	return r.value[f.offset:]
}

// number returns the field in host order.
func (f *field) number(r *row) uint64 { return load(f.bytes(r), f.size) }

// reader returns number with its choices made once, for use on every row.
func (f *field) reader() func(*row) uint64 {
	offset, size := f.offset, f.size
	if f.role == roleKey {
		return func(r *row) uint64 { return load(r.key[offset:], size) }
	}
	return func(r *row) uint64 { return load(r.value[offset:], size) }
}

// element returns number i of an array.
func (f *field) element(r *row, i int) uint64 { return load(f.bytes(r)[i*f.size:], f.size) }

// covered returns how many of the field's bits a trie's entry compares. The
// kernel puts prefixlen first, and counts from the byte after it.
func (f *field) covered(r *row) int {
	const lengthSize = 4
	return min(max(int(load(r.key, lengthSize))-8*(f.offset-lengthSize), 0), 8*f.size)
}

func load(b []byte, size int) uint64 {
	switch size {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.NativeEndian.Uint16(b))
	case 4:
		return uint64(binary.NativeEndian.Uint32(b))
	}
	return binary.NativeEndian.Uint64(b)
}

func store(b []byte, size int, n uint64) {
	switch size {
	case 1:
		b[0] = byte(n)
	case 2:
		binary.NativeEndian.PutUint16(b, uint16(n))
	case 4:
		binary.NativeEndian.PutUint32(b, uint32(n))
	default:
		binary.NativeEndian.PutUint64(b, n)
	}
}
