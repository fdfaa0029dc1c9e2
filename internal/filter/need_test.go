package filter

import (
	"slices"
	"testing"
)

type textCells []string

func (c *textCells) Value(column int) Value { return Value{Text: (*c)[column]} }
func (c *textCells) CurrentEpoch() uint32   { return 0 }

func TestNeedsRuleOutOnlyRowsThatCannotMatch(t *testing.T) {
	columns := []Column{{Name: "src_pod", Kind: Pod}, {Name: "dst_pod", Kind: Pod}, {Name: "note", Kind: Text}}
	pods := []string{"", "shop/web", "shop/db", "batch/report"}
	// Of the 16 pairs of Pods, so many meet the needs.
	for expr, want := range map[string]int{
		"":                            16,
		"pod=web":                     7,
		"src_pod=web":                 7,
		"pod=web ns=batch":            2,
		"pod=web or pod=db":           12,
		"pod=web note=x":              7,
		"pod=web or note=x":           16,
		"pod!=web":                    16,
		"not pod!=web":                7,
		"not (pod=web pod=db)":        16,
		"not (pod!=web or pod!=db)":   2,
		"not (pod!=web and pod!=db)":  12,
		"(pod=web ns=batch) or pod=x": 7,
		`pod=""`:                      16,
		"pod=*":                       16,
		"web":                         16,
	} {
		f, err := Parse(columns, expr)
		if err != nil {
			t.Fatal(err)
		}
		needs, got := f.Needs("src_pod", "dst_pod"), 0
		for _, src := range pods {
			for _, dst := range pods {
				if !slices.ContainsFunc(needs, func(need Need) bool { return !need(src) && !need(dst) }) {
					got++
				} else if f.Match(&textCells{src, dst, "x"}) {
					t.Errorf("%s rules out %q to %q, which matches", expr, src, dst)
				}
			}
		}
		if got != want {
			t.Errorf("%s leaves %d rows, want %d", expr, got, want)
		}
	}
}
