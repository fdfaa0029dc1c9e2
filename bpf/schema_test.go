package bpf

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// A new reason may move the slots that are not fixed, so the old counters must not be adopted.
func TestANewReasonChangesTheSchema(t *testing.T) {
	before, err := schemaOf(specWithReasons(t))
	check(t, err)
	after, err := schemaOf(specWithReasons(t, 65535))
	check(t, err)
	if reflect.DeepEqual(before, after) {
		t.Error("the schema is the same with one more reason")
	}
}

// specWithReasons returns the object's spec as if enum reason had these members too.
func specWithReasons(t *testing.T, more ...uint32) *ebpf.CollectionSpec {
	t.Helper()
	spec, err := loadDatapath()
	check(t, err)
	var enum *btf.Enum
	check(t, spec.Types.TypeByName("reason", &enum))
	for _, reason := range more {
		enum.Values = append(enum.Values, btf.EnumValue{Name: "REASON_NEW", Value: uint64(reason)})
	}
	return spec
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// structOf lays out members of one byte, named by letters. Member e is an enum,
// and a capital letter stands for the same member of another type.
func structOf(t *testing.T, names string) (r record) {
	t.Helper()
	s := &btf.Struct{}
	for _, name := range names {
		var typ btf.Type = &btf.Int{Name: "u8", Size: 1}
		switch name {
		case 'A':
			typ = &btf.Typedef{Name: "flag_t", Type: typ}
		case 'e', 'E':
			typ = &btf.Enum{Name: "state", Size: 1, Values: []btf.EnumValue{{Name: "OPEN", Value: uint64(name)}}}
		}
		s.Members = append(s.Members, btf.Member{Name: strings.ToLower(string(name)), Type: typ, Offset: btf.Bits(8 * s.Size)})
		s.Size++
	}
	check(t, r.add("", 0, s))
	return r
}

func TestEntriesConvertByFieldName(t *testing.T) {
	old := shape{Key: structOf(t, "xy"), Value: structOf(t, "abe")}
	for _, c := range []struct{ key, value, want string }{
		{"xy", "abe", "xy=abe"},
		{"yx", "eba", "yx=eba"},
		{"xy", "cea", "xy=.ea"},
		{"xyz", "abe", "its key has other fields"},
		{"x", "abe", "its key has other fields"},
		{"xy", "Abe", `field "a" has changed its type`},
		{"xy", "abE", "OPEN has changed its number"},
		{"xy", "cd", "its value has none of the old fields"},
	} {
		keyFields, valueFields, err := convertEntries(old, shape{Key: structOf(t, c.key), Value: structOf(t, c.value)})
		got := fmt.Sprint(err)
		if err == nil {
			key, value := []byte(".."), []byte("...")
			keyFields.apply([]byte("xy"), key)
			valueFields.apply([]byte("abe"), value)
			got = fmt.Sprintf("%s=%s", key, value)
		}
		if got != c.want {
			t.Errorf("%s=%s: got %q, want %q", c.key, c.value, got, c.want)
		}
	}
}
