package mapreport_test

import (
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/mapreport"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

// table returns a dump with a row for each key, in Vpc 7.
func table(t *testing.T, node, keyName string, keys ...uint64) *maptable.Table {
	t.Helper()
	part := &nodev1.DumpMapResponse{
		Header: &nodev1.DumpHeader{Map: &nodev1.Map{Name: "some_map", Columns: []*nodev1.Column{
			{Name: keyName, Kind: nodev1.ColumnKind_COLUMN_KIND_NUMBER, Role: nodev1.ColumnRole_COLUMN_ROLE_KEY},
			{Name: "vpc_id", Kind: nodev1.ColumnKind_COLUMN_KIND_NUMBER, Role: nodev1.ColumnRole_COLUMN_ROLE_VALUE},
			{Name: "vpc", Kind: nodev1.ColumnKind_COLUMN_KIND_TEXT, Role: nodev1.ColumnRole_COLUMN_ROLE_DERIVED},
		}}},
		Texts:   []string{"prod"},
		Summary: &nodev1.DumpSummary{},
	}
	for _, key := range keys {
		part.Cells = append(part.Cells, key, 7, 0)
	}
	dump, err := maptable.Read(node, &maptable.Parts{part})
	if err != nil {
		t.Fatal(err)
	}
	return dump
}

func TestTableIsSortedByKeyAndShowsIDsOnlyWhenWide(t *testing.T) {
	tables := []*maptable.Table{table(t, "a", "id", 10, 9), table(t, "b", "id", 1)}
	for wide, want := range map[bool]string{
		false: "NODE ID VPC a 9 prod a 10 prod b 1 prod",
		true:  "NODE ID VPC_ID VPC a 9 7 prod a 10 7 prod b 1 7 prod",
	} {
		var out strings.Builder
		err := mapreport.Dump(&out, output.Table, wide, tables)
		if got := strings.Join(strings.Fields(out.String()), " "); err != nil || got != want {
			t.Errorf("wide=%v: got %q, %v; want %q", wide, got, err, want)
		}
	}
}

func TestNodesWithDifferentColumnsAreNotMixed(t *testing.T) {
	var out strings.Builder
	err := mapreport.Dump(&out, output.JSON, false, []*maptable.Table{table(t, "a", "id", 1), table(t, "b", "index", 1)})
	if err == nil || !strings.Contains(err.Error(), "--node") || out.Len() > 0 {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestJSONGivesEachRowItsOwnValues(t *testing.T) {
	var out strings.Builder
	err := mapreport.Dump(&out, output.JSON, false, []*maptable.Table{table(t, "a", "id", 1, 257, 1), table(t, "b", "id", 1)})
	const want = `{"node":"a","id":1,"vpc_id":7,"vpc":"prod"}
{"node":"a","id":257,"vpc_id":7,"vpc":"prod"}
{"node":"a","id":1,"vpc_id":7,"vpc":"prod"}
{"node":"b","id":1,"vpc_id":7,"vpc":"prod"}
`
	if err != nil || out.String() != want {
		t.Errorf("got %s%v", &out, err)
	}
}
