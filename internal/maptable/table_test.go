package maptable_test

import (
	"net/netip"
	"strconv"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

type row []filter.Value

func (r row) Value(column int) filter.Value { return r[column] }
func (r row) CurrentEpoch() uint32          { return 0 }

func entry(i int) row {
	addr := netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
	return row{{Addr: addr}, {Addr: addr, Number: 24}, {Text: "shop/web-" + strconv.Itoa(i%100)}, {Number: uint64(i)}}
}

func dump(t *testing.T, rows ...row) maptable.Parts {
	t.Helper()
	var parts maptable.Parts
	w := maptable.NewWriter(&nodev1.DumpHeader{Epoch: 3, Map: &nodev1.Map{Columns: []*nodev1.Column{
		maptable.EncodeColumn(filter.Column{Name: "addr", Kind: filter.Address}, nodev1.ColumnRole_COLUMN_ROLE_KEY),
		maptable.EncodeColumn(filter.Column{Name: "cidr", Kind: filter.Prefix}, nodev1.ColumnRole_COLUMN_ROLE_VALUE),
		maptable.EncodeColumn(filter.Column{Name: "pod", Kind: filter.Pod}, nodev1.ColumnRole_COLUMN_ROLE_DERIVED),
		maptable.EncodeColumn(filter.Column{Name: "epoch", Kind: filter.Epoch}, nodev1.ColumnRole_COLUMN_ROLE_VALUE),
	}}}, parts.Send)
	for _, r := range rows {
		if err := w.Write(r); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(&nodev1.DumpSummary{Matched: uint32(len(rows))}); err != nil {
		t.Fatal(err)
	}
	return parts
}

func read(t *testing.T, node string, parts maptable.Parts) *maptable.Table {
	t.Helper()
	table, err := maptable.Read(node, &parts)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestRowsSurviveADumpOfManyParts(t *testing.T) {
	var rows []row
	for i := range 20000 {
		rows = append(rows, entry(i))
	}
	parts := dump(t, rows...)
	table := read(t, "worker-1", parts)
	if len(parts) < 3 || len(table.Rows) != len(rows) || table.Matched != len(rows) {
		t.Fatalf("%d parts, %d rows, %d matched", len(parts), len(table.Rows), table.Matched)
	}
	for i, want := range rows {
		for column := range want {
			if got := table.Rows[i].Value(column); got != want[column] {
				t.Fatalf("row %d, column %d is %v, want %v", i, column, got, want[column])
			}
		}
	}
}

func TestFilterSeesTheNodeAndItsEpoch(t *testing.T) {
	table := read(t, "worker-1", dump(t, entry(2), entry(3)))
	f, err := filter.Parse(table.Columns, "node=worker-1 epoch=current")
	if err != nil {
		t.Fatal(err)
	}
	if f.Match(&table.Rows[0]) || !f.Match(&table.Rows[1]) {
		t.Error("want only the row of epoch 3")
	}
}

func TestIDFollowsTheKeyAndTheNode(t *testing.T) {
	changed := entry(1)
	changed[3].Number++
	before, after := read(t, "a", dump(t, entry(1))), read(t, "a", dump(t, entry(2), changed))
	id := before.Rows[0].ID()
	if id != after.Rows[1].ID() || id == after.Rows[0].ID() || id == read(t, "b", dump(t, entry(1))).Rows[0].ID() {
		t.Error("want the same ID for the same key on the same node, and only then")
	}
}

func TestMalformedDumpIsAnError(t *testing.T) {
	for name, damage := range map[string]func(*nodev1.DumpMapResponse){
		"no header":     func(p *nodev1.DumpMapResponse) { p.Header = nil },
		"no summary":    func(p *nodev1.DumpMapResponse) { p.Summary = nil },
		"half a row":    func(p *nodev1.DumpMapResponse) { p.Cells = p.Cells[:3] },
		"no texts":      func(p *nodev1.DumpMapResponse) { p.Texts = nil },
		"no addresses":  func(p *nodev1.DumpMapResponse) { p.Addresses = nil },
		"short address": func(p *nodev1.DumpMapResponse) { p.Addresses[0] = []byte{1} },
	} {
		parts := dump(t, entry(1))
		damage(parts[0])
		if _, err := maptable.Read("a", &parts); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
