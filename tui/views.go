package tui

import (
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
	"github.com/juneau-top/juneau-top/tui/internal/views/epochs"
	"github.com/juneau-top/juneau-top/tui/internal/views/events"
	"github.com/juneau-top/juneau-top/tui/internal/views/flows"
	"github.com/juneau-top/juneau-top/tui/internal/views/fragments"
	"github.com/juneau-top/juneau-top/tui/internal/views/maps"
	"github.com/juneau-top/juneau-top/tui/internal/views/matrix"
	"github.com/juneau-top/juneau-top/tui/internal/views/policies"
	"github.com/juneau-top/juneau-top/tui/internal/views/suggestion"
	"github.com/juneau-top/juneau-top/tui/internal/views/top"
	"github.com/juneau-top/juneau-top/tui/internal/views/tracing"
)

// tabs lists the views. The console opens on the first. A new view is a package
// under internal/views and a line here.
func tabs() []view.Tab {
	return []view.Tab{
		{Key: "1", Name: "Top", New: top.New, Past: true},
		{Key: "2", Name: "Events", New: events.New, Past: true},
		{Key: "3", Name: "Trace", New: tracing.New, Jump: &view.Jump{
			Key: "t", Hint: "trace", Help: "trace the selected pair", Open: tracing.Open,
		}},
		{Key: "4", Name: "Conntrack", Aliases: []string{"ct", conntrack.Map}, New: conntrack.New, Jump: &view.Jump{
			Key: "C", Hint: "conntrack", Help: "its conntrack entries", Open: conntrack.Open,
		}},
		{Key: "5", Name: "Fragments", Short: "Frags", Aliases: []string{fragments.Map}, New: fragments.New},
		{Key: "6", Name: "Epochs", Aliases: []string{epochs.Map}, New: epochs.New, Past: true, Jump: &view.Jump{
			Key: "e", Help: "the epoch that judged it", Open: epochs.Open,
		}},
		{Key: "7", Name: "Policy", Aliases: []string{"rules"}, New: policies.New, Jump: &view.Jump{
			Key: "R", Hint: "rules", Help: "the rules that it meets", Open: policies.Open,
		}},
		{Key: "8", Name: "Matrix", New: matrix.New},
		{Key: "9", Name: "Maps", New: maps.New, Pages: maps.Pages},
		{Key: "0", Name: "Flows", New: flows.New, Past: true},
	}
}

// jumps lists the pages that open on a flow and have no tab.
func jumps() []view.Jump {
	return []view.Jump{{Key: "N", Help: "suggest a policy for it", Open: suggestion.Open}}
}
