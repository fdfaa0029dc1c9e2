package bpf

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
)

func TestAChangedLayoutHasANewVersion(t *testing.T) {
	// Add a line for each version. Those that have been released never change.
	digests := map[int]string{
		1: "d48a0409d2fcd7e1",
	}
	_, ours, err := loadSpec()
	check(t, err)
	text, err := json.Marshal(ours)
	check(t, err)
	if got := fmt.Sprintf("%.8x", sha256.Sum256(text)); got != digests[LayoutVersion] {
		t.Errorf("the maps are not those of layout %d: raise LayoutVersion, and add its digest %s here", LayoutVersion, got)
	}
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
