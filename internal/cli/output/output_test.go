package output_test

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
)

type row []filter.Value

func (r row) Value(column int) filter.Value { return r[column] }
func (r row) CurrentEpoch() uint32          { return 0 }

func flows(pods ...string) output.Rows {
	var rows []filter.Row
	for _, pod := range pods {
		rows = append(rows, row{{Text: pod}, {Number: 1}, {Addr: netip.MustParseAddr("10.0.0.1")}, {Number: 6}, {Number: 80}, {Number: uint64(1050 * time.Millisecond)}})
	}
	return output.Rows{All: slices.Values(rows), Columns: []filter.Column{
		{Name: "pod", Kind: filter.Pod},
		{Name: "state", Kind: filter.Enum, Values: []filter.EnumValue{{Number: 1, Label: "CT_STATE_NEW", Short: "new"}}},
		{Name: "saddr", Kind: filter.Address},
		{Name: "proto", Kind: filter.Protocol},
		{Name: "dport", Kind: filter.Port},
		{Name: "age", Kind: filter.Duration},
	}}
}

func write(t *testing.T, rows output.Rows, format output.Format) string {
	t.Helper()
	var out strings.Builder
	if err := rows.Write(&out, format); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEachFormatSpellsARow(t *testing.T) {
	for format, want := range map[output.Format]string{
		output.Table: "POD   STATE  SADDR     PROTO  DPORT  AGE\n日本  new    10.0.0.1  TCP    80     1s\n",
		output.JSON:  `{"pod":"日本","state":"CT_STATE_NEW","saddr":"10.0.0.1","proto":"TCP","dport":80,"age":1.050}` + "\n",
		output.YAML:  "- pod: \"日本\"\n  state: \"CT_STATE_NEW\"\n  saddr: \"10.0.0.1\"\n  proto: \"TCP\"\n  dport: 80\n  age: 1.050\n",
		output.CSV:   "pod,state,saddr,proto,dport,age\n日本,CT_STATE_NEW,10.0.0.1,TCP,80,1.050\n",
	} {
		if got := write(t, flows("日本"), format); got != want {
			t.Errorf("%s:\n%s\nwant:\n%s", format, got, want)
		}
	}
}

const hostile = "a\x1b[2J\"\\\n\x7f\u009b\u202e😀"

func TestJSONAndYAMLKeepAnyText(t *testing.T) {
	var fromJSON struct{ Pod string }
	if err := json.Unmarshal([]byte(write(t, flows(hostile), output.JSON)), &fromJSON); err != nil || fromJSON.Pod != hostile {
		t.Errorf("JSON gave %q, %v", fromJSON.Pod, err)
	}
	var fromYAML []struct{ Pod string }
	if err := yaml.Unmarshal([]byte(write(t, flows(hostile, "no"), output.YAML)), &fromYAML); err != nil {
		t.Fatal(err)
	}
	if want := []struct{ Pod string }{{hostile}, {"no"}}; !reflect.DeepEqual(fromYAML, want) {
		t.Errorf("YAML gave %q", fromYAML)
	}
}

func TestNoWriterPassesOnAControlCharacter(t *testing.T) {
	var out strings.Builder
	for _, format := range []output.Format{output.Table, output.JSON, output.YAML, output.CSV} {
		out.WriteString(write(t, flows(hostile), format))
	}
	for _, err := range []error{output.WriteJSON(&out, hostile), output.WriteYAML(&out, hostile), output.WriteTree(&out, output.Branch{Text: hostile})} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.SplitSeq(out.String(), "\n") {
		if line != text.Safe(line) {
			t.Errorf("unsafe line %q", line)
		}
	}
}

func TestCSVHoldsNoFormula(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", " =1": "' =1", "\t=1": `\t=1`, "\r=1": `\r=1`,
		"a;=1; +2": "a;'=1;' +2", "-": "-", "shop/web-1": "shop/web-1", "app=web": "app=web",
	} {
		if got := write(t, flows(cell), output.CSV); !strings.Contains(got, "\n"+want+",") {
			t.Errorf("%q is written as %q, want %q", cell, got, want)
		}
	}
}

func TestLongOutputLosesNoRow(t *testing.T) {
	got := write(t, flows(slices.Repeat([]string{"shop/web"}, 5000)...), output.JSON)
	if got != strings.Repeat(write(t, flows("shop/web"), output.JSON), 5000) {
		t.Error("5000 equal rows are not 5000 equal lines")
	}
}

func TestNoRowsIsAnEmptyYAMLList(t *testing.T) {
	if got := write(t, flows(), output.YAML); got != "[]\n" {
		t.Errorf("got %q", got)
	}
}

func TestTreeJoinsSiblings(t *testing.T) {
	var out strings.Builder
	err := output.WriteTree(&out, output.Branch{Text: "a", Children: []output.Branch{{Text: "b", Children: []output.Branch{{Text: "c"}}}, {Text: "d"}}})
	if want := "a\n├─ b\n│  └─ c\n└─ d\n"; err != nil || out.String() != want {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func TestFlagTakesOnlyItsFormats(t *testing.T) {
	cmd := &cobra.Command{}
	format := output.AddFlag(cmd, output.Table, output.JSON)
	if err := cmd.ParseFlags([]string{"-o", "csv"}); err == nil || !strings.Contains(err.Error(), "table, json") || *format != output.Table {
		t.Errorf("-o csv gave %s, %v", *format, err)
	}
	if err := cmd.ParseFlags([]string{"-o", "JSON"}); err != nil || *format != output.JSON {
		t.Errorf("-o JSON gave %s, %v", *format, err)
	}
}
