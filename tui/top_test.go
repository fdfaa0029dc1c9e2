package tui

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muesli/termenv"

	tea "github.com/charmbracelet/bubbletea"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/testenv/tmux"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

// restated lets a test rewrite each status that a node gives.
type restated struct {
	Source
	edit func(*nodev1.StatusResponse)
}

func (r restated) Only(nodes ...string) (Source, error) {
	only, err := r.Source.Only(nodes...)
	return restated{only, r.edit}, err
}

func (r restated) Status(ctx context.Context) client.Results[*nodev1.StatusResponse] {
	results := r.Source.Status(ctx)
	for _, result := range results.Answers() {
		r.edit(result.Value)
	}
	return results
}

// meteredShop answers as if two seconds passed between polls. Each second api
// sees 300 packets and 5 flows, and db sees load packets, 7 of them dropped.
func meteredShop(t *testing.T, more ...*nodev1.Pod) (s *shop, c *console, load *atomic.Uint64) {
	s, load = newShop(t), new(atomic.Uint64)
	load.Store(40)
	var dbPackets atomic.Uint64
	polls := map[string]*atomic.Uint32{"worker-1": {}, "worker-2": {}}
	return s, open(t, restated{s.source, func(status *nodev1.StatusResponse) {
		seconds := 2 * polls[status.GetNode()].Add(1)
		n := uint64(seconds)
		status.Time = int64(seconds) * int64(time.Second)
		e := &nodev1.Endpoint{Id: 1, Pod: "shop/api", Address: s.api.GetAddress(), Reasons: map[uint32]uint64{
			uint32(trace.EnterPodEgress): 100 * n, uint32(trace.EnterPodIngress): 200 * n, uint32(trace.ConntrackInstall): 5 * n,
		}}
		status.Maps = []*nodev1.MapUse{{Name: conntrack.Map, Entries: 10, MaxEntries: 100}}
		if status.GetNode() == "worker-2" {
			e = &nodev1.Endpoint{
				Id: 1, Pod: "shop/db", Address: s.db.GetAddress(), Drops: map[uint32]uint64{uint32(trace.SGDrop): 7 * n},
				Reasons: map[uint32]uint64{uint32(trace.EnterPodIngress): dbPackets.Add(2 * load.Load())},
			}
			status.Maps[0].Entries = 80
		}
		status.Endpoints = []*nodev1.Endpoint{e}
		for _, p := range more {
			status.Endpoints = append(status.Endpoints, &nodev1.Endpoint{Id: 2, Pod: p.GetName()})
		}
	}}, Options{}), load
}

// everySize leaves the console at 80×24. The harness checks each frame.
func (c *console) everySize() {
	for _, size := range [][2]int{{200, 60}, {140, 30}, {40, 10}, {40, 24}, {57, 17}, {80, 24}} {
		c.resize(size[0], size[1])
	}
}

func TestConsoleOpensOnPodsRankedByPackets(t *testing.T) {
	_, c, load := meteredShop(t)
	c.sees("[1 Top]", "Packets 340/s…New flows 5/s…Drops 7/s", "shop/api worker-1…▇ 300…▇ 5…_ 0", "shop/db worker-2…▇ 40…_ 0…▇ 7",
		"Drops by reason", "sg drop…7/s policy_ct_map 80%")
	c.press("g")
	load.Store(900)
	c.sees("shop/db…900", "▸ shop/api…300")
	c.resize(200, 60)
	c.sees("Nodes…Drops by reason", "worker-2…900 pkt/s 7 drops/s", "worker-1…300 pkt/s 0 drops/s")
}

func TestTopsCursorStartsOnTheFirstRowWhicheverNodeAnswersFirst(t *testing.T) {
	late := make(chan struct{})
	c := openEdited(t, func(status *nodev1.StatusResponse) {
		if status.GetNode() == "worker-1" {
			select {
			case <-late:
			case <-t.Context().Done():
			}
		}
	})
	c.sees("Top Pods 1 Pod", "▸…primary-0")
	close(late)
	c.sees("Top Pods 4 Pods", "▸…frontend", "primary-0")
}

func TestTopListsNodesAndFiltersByRate(t *testing.T) {
	_, c, _ := meteredShop(t)
	c.press("/drops>0", "enter")
	c.sees("1 of 2 Pods", "shop/db")
	c.press("b")
	c.sees("Top nodes 2 nodes", "worker-1 1…300", "worker-2 1…40")
}

func TestPausedTopHoldsItsRatesWhileTheHeaderMoves(t *testing.T) {
	_, c, load := meteredShop(t)
	c.sees("Packets 340/s", "shop/db…▇ 40")
	c.press("space")
	load.Store(500)
	c.everySize()
	c.sees("800 pkt/s", "Packets 340/s", "shop/db…▇ 40")
	c.press("space")
	c.sees("Packets 800/s")
}

func TestTopKeepsItsHistoryWhileHidden(t *testing.T) {
	_, c, load := meteredShop(t)
	c.resize(380, 60)
	c.sees("peak 340")
	c.press("5")
	load.Store(600)
	c.sees("900 pkt/s")
	load.Store(40)
	c.sees("340 pkt/s")
	c.press("1")
	c.sees("Packets 340/s peak 900")
}

func TestTopShowsNoRateForANodeThatIsAway(t *testing.T) {
	s, c, _ := meteredShop(t)
	c.sees("Packets 340/s")
	s.agents["worker-2"].Stop()
	c.sees("Packets 300/s", "shop/db…_ 0")
	s.agents["worker-2"].Start(t)
	c.sees("Packets 340/s")
}

func TestPodInTopLeadsOn(t *testing.T) {
	s, c, _ := meteredShop(t)
	s.setMap(conntrack.Map, connection(s.web, s.api, 8080, shopEpoch), connection(s.api, s.db, 5432, shopEpoch))
	s.denied()
	c.sees("shop/api…300", "shop/db…40")
	c.press("G", "enter")
	c.sees("shop/db 10.0.0.5 on worker-2", "sg drop…7/s enter pod_ingress…40/s")
	c.everySize()
	c.press("C")
	c.sees("[4 Conntrack]", "4 of 8 entries")
	c.press("esc", "d")
	c.sees("/verdict=drop pod=shop/db", "shop/batch")
	c.press("esc", "esc", "t")
	c.sees("[3 Trace]", "shop/db → any")
}

func TestTopSpellsOutControlCharacters(t *testing.T) {
	_, c, _ := meteredShop(t, pod("\x1b[2J/"+strings.Repeat("界\r", 60), "", 9))
	c.sees("shop/api…300", `\x1b[2J`)
	c.everySize()
	c.press("G", "enter")
	c.everySize()
	c.sees(`\x1b[2J`, "No packet has been seen")
}

func TestNineTabsFitEightyColumnsByName(t *testing.T) {
	config := configure(newShop(t).source, Options{}, screen.NewTheme(termenv.Ascii, true), nil)
	if !slices.ContainsFunc(config.Tabs, func(tab view.Tab) bool { return tab.Key == "8" }) {
		config.Tabs = slices.Insert(config.Tabs, 7, view.Tab{Key: "8", Name: "Matrix"})
	}
	f := frame.New(t.Context(), config)
	f.Init()
	f.Update(tea.WindowSizeMsg{Width: 80, Height: 24})
	const want = "[1 Top] 2Events 3Trace 4Conntrack 5Frags 6Epochs 7Policy 8Matrix 9Maps 0Flows"
	if got := colours.ReplaceAllString(strings.Split(f.View(), "\n")[1], ""); !tmux.Shows(got, want) {
		t.Errorf("the tabs are %q", got)
	}
}
