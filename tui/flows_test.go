package tui

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/muesli/termenv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// replica returns a Pod of a Deployment that is named as NAMESPACE/NAME.
func replica(deployment, suffix string) *nodev1.FlowEnd {
	return &nodev1.FlowEnd{Pod: deployment + "-" + suffix, Workload: "Deployment/" + deployment}
}

// calls returns what a client's node reports of its TCP flows.
func calls(from, to *nodev1.FlowEnd, port uint32, counts flow.Counts) *nodev1.Flow {
	to = &nodev1.FlowEnd{Pod: to.GetPod(), Workload: to.GetWorkload(), Name: to.GetName(), Address: to.GetAddress(), Port: port}
	return &nodev1.Flow{Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: from, Dst: to, Proto: 6, Dport: port, Counts: counts.Message()}
}

func via(service string, port uint32, f *nodev1.Flow) *nodev1.Flow {
	f.Service, f.Dport = service, port
	return f
}

func working(n uint64) flow.Counts {
	return flow.Counts{Opened: n, Connected: n, Handshakes: n, HandshakeMicros: n * (180 + n%700), SentBytes: n * 900, ReceivedBytes: n * 5200}
}

// report covers the 100 seconds before noon.
func report(flows ...*nodev1.Flow) *nodev1.FlowReport {
	return &nodev1.FlowReport{Since: noon.Add(-100 * time.Second).UnixNano(), Until: noon.UnixNano(), Flows: flows}
}

func (s still) Flows(context.Context, client.FlowQuery) client.Results[*nodev1.FlowReport] {
	const ns = "storefront-production/"
	web, backend := replica(ns+"storefront-web-frontend", "696b7c8d9f-x2k4q"), replica(ns+"storefront-web-backend", "5d8f7b6c4d-q9w8r")
	twin, export := replica(ns+"storefront-web-backend", "5d8f7b6c4d-t5v6b"), replica(ns+"nightly-order-export", "7c9d5f6b8d-h4j5k")
	db := &nodev1.FlowEnd{Pod: ns + "orders-postgres-primary-0", Workload: "StatefulSet/" + ns + "orders-postgres-primary" + s.suffix()}
	resolver := replica("observability-platform/cluster-dns-resolver", "76f75df574-z6g9l")
	lookups := via("observability-platform/cluster-dns", 53, calls(backend, resolver, 53, flow.Counts{Opened: 840, Connected: 840, SentBytes: 70000, ReceivedBytes: 130000}))
	lookups.Proto = 17
	flows := []*nodev1.Flow{
		via(ns+"backend", 80, calls(web, backend, 8080, working(2100))), via(ns+"backend", 80, calls(web, twin, 8080, flow.Counts{Opened: 290, Refused: 290})),
		calls(export, backend, 9090, working(30)), calls(backend, db, 5432, working(1200)), calls(export, db, 5432, flow.Counts{Opened: 48, Denied: 48}),
		lookups, via("observability-platform/cluster-dns", 53, calls(backend, resolver, 53, working(12))),
		calls(backend, &nodev1.FlowEnd{Name: "api.payments.example.com", Address: []byte{203, 0, 113, 7}}, 443, flow.Counts{Opened: 150, Unanswered: 150}),
		calls(replica(ns+"legacy-inventory-sync", "84fd6c7b95-n2c8x"), backend, 8080, flow.Counts{Opened: 9, Connected: 9, Audited: 9}),
		calls(&nodev1.FlowEnd{Name: "node/worker-1", Address: []byte{192, 0, 2, 1}}, backend, 8081, working(10)),
	}
	return each(s, func(node string) *nodev1.FlowReport {
		if node != "worker-1" {
			return report()
		}
		return report(flows...)
	})
}

func flowsTab() view.Tab {
	return tabs()[slices.IndexFunc(tabs(), func(tab view.Tab) bool { return tab.Name == "Flows" })]
}

func TestFlowsAndItsMapMatchTheirGoldenScreens(t *testing.T) {
	for look, profile := range map[string]termenv.Profile{"colour": termenv.ANSI256, "plain": termenv.Ascii} {
		t.Run(look, func(t *testing.T) {
			t.Parallel()
			c := openStill(t, flowsTab(), "", func(config *frame.Config) { config.Theme = screen.NewTheme(profile, true) })
			c.sees("Flows 9 rows")
			c.press("j", "j", "m")
			c.matches("flows-map-80x24", look)
			c.resize(160, 45)
			c.matches("flows-map-160x45", look)
		})
	}
}

// openFlows opens Flows on a shop whose first node reports these flows.
func openFlows(t testing.TB, flows ...*nodev1.Flow) (*shop, *console) {
	t.Helper()
	s := newShop(t)
	s.agents["worker-1"].SetFlows(report(flows...))
	s.agents["worker-2"].SetFlows(report())
	c := open(t, s.source, Options{})
	c.press("0")
	return s, c
}

var webEnd, apiEnd, dbEnd = replica("shop/web", "a"), replica("shop/api", "a"), replica("shop/db", "a")

func TestFlowsKeepsItsOrderUntilARowChangesForReal(t *testing.T) {
	t.Parallel()
	s, c := openFlows(t, calls(webEnd, apiEnd, 80, working(1000)), calls(apiEnd, dbEnd, 5432, working(900)))
	c.sees("▸ shop/web api", "shop/api db")
	s.agents["worker-1"].SetFlows(report(calls(webEnd, apiEnd, 80, working(900)), calls(apiEnd, dbEnd, 5432, working(1200))))
	c.sees("▸ shop/web api…9", "shop/api db…12")
	s.agents["worker-1"].SetFlows(report(calls(webEnd, apiEnd, 80, working(900)), calls(apiEnd, dbEnd, 5432, working(5000))))
	c.sees("shop/api db…50", "▸ shop/web api")
	s.agents["worker-1"].SetFlows(report(calls(webEnd, apiEnd, 80, flow.Counts{Opened: 3, Denied: 3}), calls(apiEnd, dbEnd, 5432, working(5000))))
	c.sees("1 with failures", "▸ shop/web api…✗ dropped", "shop/api db…✓ ok", "✗ All 3 flows were dropped by policy")
}

func TestFlowsDrawsTheTrendBetweenPolls(t *testing.T) {
	t.Parallel()
	s, c := openFlows(t, calls(webEnd, apiEnd, 80, working(1000)))
	c.resize(160, 45)
	c.sees("shop/web api – tcp/80 ·········· 10")
	later := report(calls(webEnd, apiEnd, 80, working(1040)))
	later.Until += int64(time.Second)
	s.agents["worker-1"].SetFlows(later)
	c.sees("shop/web api – tcp/80 ·…▇ 10")
}

func TestFlowsNamesTheOneReplicaThatFailsAndListsThePods(t *testing.T) {
	t.Parallel()
	_, c := openFlows(t, calls(webEnd, apiEnd, 80, working(30)), calls(webEnd, replica("shop/api", "b"), 80, flow.Counts{Opened: 10, Refused: 10}))
	c.sees("Flows 1 row", "◐ 25%", "10 of 40 flows were refused, only at api-b.")
	c.press("enter")
	c.sees("Pods 2 pairs", "▸ web-a api-b…✗ refused", "web-a api-a…✓ ok")
}

func TestFilterOfFlowsCountsOnlyThePairsThatPassEvenWhilePaused(t *testing.T) {
	t.Parallel()
	_, c := openFlows(t, calls(webEnd, apiEnd, 80, working(30)), calls(webEnd, replica("shop/api", "b"), 80, flow.Counts{Opened: 10, Refused: 10}))
	c.sees("◐ 25%")
	c.press("space", "/pod=shop/api-a", "enter")
	c.sees("✓ ok", "30 flows began, and none has failed")
	c.lacks("with failures")
	c.press("esc")
	c.sees("1 with failures", "◐ 25%")
}

func TestFlowsSaysWhyItIsEmpty(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	c := open(t, s.source, Options{})
	c.press(":flows", "enter")
	c.sees("The agents do not count flows")
	s.agents["worker-1"].SetFlows(report())
	c.sees("no counts from worker-2", "No Pod has had a flow in the last 1m40s")
	s.agents["worker-1"].SetFlows(report(calls(webEnd, apiEnd, 80, working(1))))
	c.sees("shop/web api")
	c.press("/refused>0", "enter")
	c.sees("No row matches refused>0")
}

func TestFlowsSaysThatARecordingHasNone(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../internal/client/recording/testdata/version1.jrec")
	if err != nil {
		t.Fatal(err)
	}
	c := open(t, Replay(pausedPlayer(t, string(file)), "old"), Options{})
	c.press("]", "0")
	c.sees("recording 0:00/", "[1 Top]…)Flows")
	c.press(")")
	c.sees("This recording holds no flow counts")
}

func (c *console) savedGraph() string {
	c.t.Helper()
	c.press("ctrl-s")
	c.sees("Saved")
	paths, _ := filepath.Glob(filepath.Join(c.saveDir, "*.dot"))
	if len(paths) != 1 {
		c.t.Fatalf("saved %q", paths)
	}
	graph, err := os.ReadFile(paths[0])
	if err != nil {
		c.t.Fatal(err)
	}
	return string(graph)
}

func TestFlowsSavesTheFilteredRowsAsDOT(t *testing.T) {
	t.Parallel()
	_, c := openFlows(t, calls(webEnd, apiEnd, 80, working(9)), calls(apiEnd, dbEnd, 5432, working(3)))
	c.sees("Flows 2 rows")
	c.press("/port=5432", "enter")
	if graph := c.savedGraph(); strings.Count(graph, "->") != 1 || !strings.Contains(graph, `"Deployment/shop/api" -> "Deployment/shop/db"`) {
		t.Errorf("saved\n%s", graph)
	}
}

func TestMapWalksToANeighbourAndBack(t *testing.T) {
	t.Parallel()
	_, c := openFlows(t, calls(webEnd, apiEnd, 80, working(900)), calls(apiEnd, dbEnd, 5432, working(300)))
	c.sees("Flows 2 rows")
	c.press("m")
	c.sees("Map shop/api", "1 caller 1 callee", "▸web…▶…db", "✓ tcp/80 9.0/s…✓ tcp/5432 3.0/s")
	c.send(tea.KeyMsg{Type: tea.KeyRight})
	c.sees("Map shop/api", "▸db")
	c.send(tea.KeyMsg{Type: tea.KeyRight})
	c.sees("Map shop/db", "▸api…no callee seen")
	if graph := c.savedGraph(); strings.Count(graph, "->") != 1 || strings.Contains(graph, "shop/web") {
		t.Errorf("saved\n%s", graph)
	}
	c.press("enter")
	c.sees("Map shop/api", "▸web")
	c.press("esc", "esc", "esc", "M")
	c.sees("Map shop/web", "no caller seen…▸api")
}

func TestMapOf200CallersShowsTheWorstAndScrollsAtEverySize(t *testing.T) {
	t.Parallel()
	flows := []*nodev1.Flow{calls(replica("shop/broken", "a"), dbEnd, 5432, flow.Counts{Opened: 1, Unanswered: 1})}
	for i := range 199 {
		flows = append(flows, calls(replica(fmt.Sprintf("shop/client%03d", i), "a"), dbEnd, 5432, working(100)))
	}
	_, c := openFlows(t, flows...)
	c.sees("Flows 200 rows")
	c.press("m")
	c.sees("200 callers 1 failing ↓196", "▸broken", "✗ tcp/5432 unanswered", "client000")
	c.press("G")
	c.sees("200 callers 1 failing ↑196", "▸client198")
	for width := 40; width < 200; width += 13 {
		c.resize(width, 10+width%40) // The harness checks each frame.
		c.sees("▸")
	}
	c.resize(80, 24)
	c.press("/client07", "enter")
	c.sees("10 callers", "client079")
}

func TestFlowsLeadsToTheEventsOfEveryReplica(t *testing.T) {
	t.Parallel()
	s, c := openFlows(t, via("shop/front", 80, calls(webEnd, apiEnd, 8080, flow.Counts{Opened: 2, Denied: 2})))
	drop := func(from, to *nodev1.FlowEnd, service string, port uint32) *nodev1.Event {
		return &nodev1.Event{
			Time: time.Now().UnixNano(), Hook: ingress, Reason: uint32(trace.SGDrop), Verdict: nodev1.Verdict_VERDICT_DROP, EtherType: 0x0800, Proto: 6,
			Saddr: []byte{10, 0, 0, 2}, Daddr: []byte{10, 0, 0, 3}, Sport: 40000, Dport: port, Service: service,
			SrcPod: from.GetPod(), SrcWorkload: from.GetWorkload(), DstPod: to.GetPod(), DstWorkload: to.GetWorkload(),
		}
	}
	s.agents["worker-1"].Emit(drop(replica("shop/web", "b"), replica("shop/api", "c"), "", 8080), drop(webEnd, nil, "shop/front", 80), drop(dbEnd, apiEnd, "", 8080))
	c.resize(200, 40)
	c.sees("Flows 1 row")
	c.press("d")
	c.sees("Events 2 of 3 rows")
	c.sees("shop/web…shop/api")
	c.lacks("shop/db")
}

func TestScopeNarrowsFlows(t *testing.T) {
	t.Parallel()
	agent := (&clienttest.Agent{Name: "worker-1", State: &nodev1.StatusResponse{Epoch: 1}, Pods: []*nodev1.Pod{pod("bank/teller-a", "worker-1", 2)}}).Start(t)
	agent.SetFlows(report(calls(webEnd, apiEnd, 80, working(9)), calls(replica("bank/teller", "a"), dbEnd, 5432, working(3))))
	c := openOn(t, func() []client.Route { return []client.Route{client.SocketRoute("worker-1", agent.Socket)} })
	c.press("0")
	c.sees("Flows 2 rows")
	c.press("F", "bank", "enter")
	c.sees("Flows 1 row", "bank/teller shop/db")
}

// modelled is a source with objects of its own.
type modelled struct {
	Source
	model *policy.Model
}

func (m modelled) Model(context.Context, ...string) (*policy.Model, error) { return m.model, nil }

func (m modelled) Only(nodes ...string) (Source, error) {
	only, err := m.Source.Only(nodes...)
	return modelled{only, m.model}, err
}

func TestRulesOfAWorkloadFindTheOneReplicaThatIsDenied(t *testing.T) {
	t.Parallel()
	manifests := `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: shop, name: api-in},
  spec: {podSelector: {matchLabels: {app: api}}, ingress: [{from: [{podSelector: {matchLabels: {pod: web-a}}}], ports: [{port: 8080}]}]}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: front}, spec: {clusterIP: 10.96.0.9, selector: {app: api}, ports: [{port: 80, targetPort: 8080}]}}
`
	for i, name := range []string{"web-a", "web-b", "api-a", "api-b"} {
		manifests += fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, spec: {nodeName: worker-1}, status: {podIP: 10.244.1.%d}, metadata: {namespace: shop, name: %s, labels: {app: %s, pod: %[2]s},
  ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: %[3]s, uid: "1", controller: true}]}}
`, i+2, name, name[:3])
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(manifests))
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range []*nodev1.Flow{calls(webEnd, apiEnd, 8080, working(1)), via("shop/front", 80, calls(webEnd, apiEnd, 8080, working(1)))} {
		s := newShop(t)
		s.agents["worker-1"].SetFlows(report(f))
		c := open(t, modelled{s.source, bundle.Model()}, Options{})
		c.press("0")
		c.sees("Flows 1 row")
		c.press("R")
		c.sees("deny it at the ingress of shop/api-a", "That holds for 2 of 4 pairs of Pods. Shown: shop/web-b → shop/api-a.")
	}
}

// counted answers with a report of any size, which a stand-in agent could not send in one message.
type counted struct {
	Source
	report *nodev1.FlowReport
}

func (c counted) Flows(context.Context, client.FlowQuery) client.Results[*nodev1.FlowReport] {
	return client.Results[*nodev1.FlowReport]{{Node: "worker-1", Value: c.report}, {Node: "worker-2", Value: report()}}
}

func (c counted) Only(...string) (Source, error) { return c, nil }

func BenchmarkTargetFlowsFrame(b *testing.B) {
	frames := func(rows int, count string) func() float64 {
		var flows []*nodev1.Flow
		for i := range rows {
			counts := working(uint64(100 + i%900))
			if i%10 == 0 {
				counts.Opened, counts.Refused = counts.Opened+5, 5
			}
			from := replica(fmt.Sprintf("storefront-production/storefront-web-frontend%05d", i), "696b7c8d9f-x2k4q")
			flows = append(flows, calls(from, replica(fmt.Sprintf("observability-platform/metrics-writer%03d", i%500), "59c8d7f6bb-k8s2w"), 8080, counts))
		}
		c := open(b, counted{newShop(b).source, report(flows...)}, Options{}, realBeat)
		c.resize(200, 60)
		c.press("0")
		c.sees("Flows " + count + " rows")
		c.press("space")
		return func() (millis float64) {
			const frames = 40
			c.send(visit(func(m tea.Model) {
				began := time.Now()
				for i := range frames {
					m.Update(tea.KeyMsg{Type: []tea.KeyType{tea.KeyDown, tea.KeyUp}[i%2]})
					m.View()
				}
				millis = time.Since(began).Seconds() * 1000 / frames
			}))
			return millis
		}
	}
	bench.Row{
		Name: "A frame of Flows over 50,000 rows, against one over 100", Unit: "ms", Rounds: 15,
		Subject: frames(50000, "50,000"), Reference: frames(100, "100"), Target: bench.AtMost(2),
	}.Run(b)
}
