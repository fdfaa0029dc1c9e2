package filter

import (
	"net/netip"
	"testing"
	"time"
)

type oneCell Value

func (c *oneCell) Value(int) Value    { return Value(*c) }
func (*oneCell) CurrentEpoch() uint32 { return 0 }

func TestBareWordFindsTheTextOfEveryKind(t *testing.T) {
	for kind := range Prefix + 1 {
		column := Column{Name: "c", Kind: kind, Values: []EnumValue{{Number: 1, Label: "LONG_ONE", Short: "quick"}}}
		for _, n := range []uint64{0, 1, 6, 132, 0xabcdef, 1234567890, uint64(61 * time.Minute)} {
			for _, addr := range []string{"10.234.56.78", "fe80::abcd"} {
				cell := oneCell{Number: n, Addr: netip.MustParseAddr(addr)}
				if kind.IsText() {
					cell.Text = "Shop/web"
				}
				word := column.Text(Value(cell))
				if f, err := Parse([]Column{column}, word); err != nil || !f.Match(&cell) {
					t.Errorf("kind %d: %q does not find itself: %v", kind, word, err)
				}
			}
		}
	}
}
