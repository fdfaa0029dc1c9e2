package tui

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muesli/termenv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// diary is the records of one node.
type diary struct {
	cluster, node string
	records       []history.Record
}

// archive answers from diaries, as a node's store and ClickHouse do.
type archive struct {
	diaries []*diary
	asked   atomic.Int32
	broken  atomic.Bool
}

func (a *archive) Past(_ context.Context, q client.PastQuery) (results client.Results[*nodev1.History]) {
	a.asked.Add(1)
	query, err := history.ParseQuery(q.Request(0), noon)
	if err == nil && a.broken.Load() {
		err = errors.New("the store is down")
	}
	for _, d := range a.diaries {
		if q.Cluster != "" && q.Cluster != d.cluster || len(q.Nodes) > 0 && !slices.Contains(q.Nodes, d.node) {
			continue
		}
		r := client.Result[*nodev1.History]{Node: d.node, Err: err}
		if err == nil {
			answer := history.NewAnswer(query, d.node, shopEpoch)
			for _, record := range d.records {
				answer.Add(record)
			}
			r.Value = answer.History()
			r.Value.Cluster = d.cluster
		}
		results = append(results, r)
	}
	return results
}

// remembering is a Source whose nodes have a history.
type remembering struct {
	Source
	archive *archive
}

func (r remembering) Only(nodes ...string) (Source, error) {
	only, err := r.Source.Only(nodes...)
	return remembering{only, r.archive}, err
}

func (r remembering) Past(ctx context.Context, q client.PastQuery) client.Results[*nodev1.History] {
	return slices.DeleteFunc(r.archive.Past(ctx, q), func(h client.Result[*nodev1.History]) bool { return !slices.Contains(r.Nodes(), h.Node) })
}

// night returns the time that many minutes after 03:00 of the stills' day.
func night(minutes float64) time.Time {
	return noon.Add(-9*time.Hour + time.Duration(minutes*float64(time.Minute)))
}

const (
	storefront = "storefront-production/"
	exportJob  = "CronJob/" + storefront + "nightly-order-export"
)

func (d *diary) drop(at time.Time, from, to *nodev1.FlowEnd, port uint32, count uint64) {
	e := &nodev1.Event{
		Time: at.UnixNano(), Hook: ingress, Reason: uint32(trace.SGDrop), Verdict: nodev1.Verdict_VERDICT_DROP, Direction: nodev1.Direction_DIRECTION_REQUEST,
		Epoch: shopEpoch, VpcId: 2, EtherType: 0x0800, Proto: 6, TcpFlags: 0x02, Sport: 40000, Dport: port, Saddr: []byte{10, 0, 0, 4}, Daddr: []byte{10, 0, 0, 5},
		SrcPod: from.GetPod(), DstPod: to.GetPod(), SrcWorkload: from.GetWorkload(), DstWorkload: to.GetWorkload(), Policy: "SecurityGroup/orders-postgres-clients-sg",
	}
	if count > 1 {
		e.Count, e.LastTime = count, at.Add(50*time.Second).UnixNano()
	}
	d.records = append(d.records, history.Record{Time: e.GetTime(), Event: e})
}

// incident returns two nodes' history from 02:00 to 04:00. An edit at 03:00 shuts a Job out of the
// database until another at 03:10, and the second node records nothing from 02:50 to 02:54.
func incident(cluster string) []*diary {
	one, two := &diary{cluster: cluster, node: "worker-1"}, &diary{cluster: cluster, node: "worker-2"}
	web, api := replica(storefront+"storefront-web-frontend", "696b7c8d9f-x2k4q"), replica(storefront+"storefront-web-backend", "5d8f7b6c4d-q9w8r")
	job := &nodev1.FlowEnd{Pod: storefront + "nightly-order-export-29147580-h4j5k", Workload: exportJob}
	db := &nodev1.FlowEnd{Pod: databasePod, Workload: "StatefulSet/" + storefront + "orders-postgres-primary"}
	for minute := -60.0; minute < 60; minute++ {
		at, load := night(minute).UnixNano(), uint64(int(minute+60)%7*40+300)
		span := history.Record{Time: at, Span: &history.Span{Until: night(minute + 1).UnixNano()}}
		one.records = append(one.records, span, history.Record{Time: at, Flow: calls(web, api, 8080, working(load))})
		if minute < -10 || minute >= -6 {
			two.records = append(two.records, span)
		}
		if minute >= 2 && minute < 6 {
			denied := calls(job, db, 5432, flow.Counts{Opened: 12, Denied: 12})
			denied.Role = nodev1.FlowRole_FLOW_ROLE_SERVER
			two.records = append(two.records, history.Record{Time: at, Flow: denied})
			two.drop(night(minute), job, db, 5432, 12)
		}
	}
	for i, d := range []*diary{one, two} {
		for minute, sign := range map[float64]string{0: "-", 10: "+"} {
			edit := &nodev1.Edit{Time: night(minute+0.1).UnixNano() + int64(i), Epoch: shopEpoch + uint32(minute/10), Cause: nodev1.Cause_CAUSE_POLICY, Change: &nodev1.Change{
				Object: "SecurityGroup/orders-postgres-clients-sg", Operation: nodev1.Operation_OPERATION_CHANGED, Manager: "argocd-controller",
				Detail: "ingress: " + sign + "{from: [{securityGroupRef: {name: order-export-sg}}], protocol: tcp, ports: [{port: 5432}]}",
			}}
			d.records = append(d.records, history.Record{Time: edit.GetTime(), Edit: edit})
		}
	}
	return []*diary{one, two}
}

// openRemembering opens a tab of a still whose nodes have a history.
func openRemembering(t *testing.T, tab string, a *archive, changes ...func(*frame.Config)) *console {
	t.Helper()
	return openStill(t, view.Tab{Name: tab}, "", append(changes, func(config *frame.Config) { config.Source = remembering{config.Source, a} })...)
}

func aroundThree(config *frame.Config) {
	config.Period = client.Period{Since: night(-15), Until: night(15)}
}

func TestEveryViewOfThePastMatchesItsGoldenScreens(t *testing.T) {
	for _, tab := range slices.DeleteFunc(tabs(), func(tab view.Tab) bool { return !tab.Past }) {
		t.Run(tab.Name, func(t *testing.T) {
			t.Parallel()
			c := openRemembering(t, tab.Name, &archive{diaries: incident("")}, aroundThree, func(config *frame.Config) { config.Theme = screen.NewTheme(termenv.Ascii, true) })
			name := "past-" + strings.ToLower(tab.Name)
			c.matches(name+"-80x24", "plain")
			c.resize(160, 45)
			c.matches(name+"-160x45", "plain")
			// Each frame is checked against the size of the screen.
			for height := 10; height < 26; height += 3 {
				c.resize(30+height, height)
			}
		})
	}
}

func TestOneKeyPicksATimeAndOthersStepThroughIt(t *testing.T) {
	t.Parallel()
	c := openRemembering(t, "Events", &archive{diaries: incident("")})
	c.sees("● live")
	c.press("T", "3am", "enter")
	c.sees(`"3am" is no time`)
	c.press("ctrl-u", "2025-06-03 03:00", "enter")
	c.sees("has not come yet")
	c.press("ctrl-u", "1025-06-02", "enter")
	c.sees("too long ago")
	c.press("ctrl-u", "03:00")
	c.sees("enter shows 02:45–03:15")
	c.press("enter")
	c.sees("PAST 02:45–03:15", "Covers 02:45:00 to 03:15:00", "02:50:00 to 02:54:00 on worker-2: nothing was recorded", "48 denied")

	c.press(">")
	c.sees("PAST 03:15–03:45", "no gaps", "No drop or failure was recorded")
	c.press(">")
	c.sees("PAST 03:45–04:15", "to 04:00:00; history ends there")
	c.press("T", "01:30 to 02:00", "enter")
	c.sees("Nothing was recorded in this period")
	c.press("<")
	c.sees("PAST 01:00–01:30")
	c.press("T", "2d", "enter")
	c.sees("PAST May 31 12:00–Jun 2 12:00", "48 denied")

	c.press("4")
	c.sees("● live", "This view shows now, not May 31")
	c.press("2", ">")
	c.sees("● live", "admitted")
}

func TestASettledPeriodIsReadOnceAndAFailedOneAgain(t *testing.T) {
	t.Parallel()
	a := &archive{diaries: incident("")}
	a.broken.Store(true)
	c := openRemembering(t, "Flows", a, aroundThree)
	c.sees("The history could not be read", "the store is down")
	a.broken.Store(false)
	c.sees("1 with failures")
	asked := a.asked.Load()
	c.rest(20)
	if again := a.asked.Load() - asked; again > 0 {
		t.Errorf("asked %d more times for a period that cannot change", again)
	}
}

func TestAFilterFindsAQuietDropThatANoisyPodCrowdsOut(t *testing.T) {
	t.Parallel()
	diaries := incident("")
	scanner, victim := &nodev1.FlowEnd{Pod: "ops/scanner"}, &nodev1.FlowEnd{Pod: "ops/victim"}
	for port := range uint32(5001) {
		diaries[1].drop(night(12), scanner, victim, port+1, 1)
	}
	c := openRemembering(t, "Events", &archive{diaries: diaries}, aroundThree)
	c.sees("5,000 rows")
	c.press("i")
	c.sees("too many rows for one answer")
	c.press("esc", "/", "workload=nightly-order-export", "enter")
	c.sees("48 denied")
}

func TestPickedNodesNarrowThePast(t *testing.T) {
	t.Parallel()
	c := openRemembering(t, "Top", &archive{diaries: incident("")}, aroundThree)
	c.sees("2 nodes", "Dropped 48")
	c.press("n")
	c.sees("worker-1")
	c.press("enter")
	c.sees("1 of 2 nodes", "no gaps", "Dropped 0")
}

// twoClusters returns a fleet in which two clusters have the same names, and only the second has the Job's drops.
func twoClusters() *archive {
	return &archive{diaries: slices.Concat(incident("eu-west")[:1], incident("us-east"))}
}

func TestTheFleetsPastNeedsNoAgentAndKeepsClustersApart(t *testing.T) {
	t.Parallel()
	fleet := twoClusters()
	for i := range 100 {
		fleet.diaries = append(fleet.diaries, &diary{cluster: "eu-west", node: fmt.Sprint("spare-", i), records: fleet.diaries[0].records[:1]})
	}
	c := open(t, Unreached("history", nil, errors.New("no kubeconfig")), Options{Fleet: fleet, Period: client.Period{Since: night(-15), Until: night(15)}})
	c.resize(160, 45)
	c.sees("103 nodes…PAST", "us-east: "+storefront+"orders-postgres-primary-0", "eu-west: "+frontendPod, "us-east: "+frontendPod)
	c.press("t")
	c.sees("needs the agents of cluster us-east, and the console reaches no agent")
	c.press("0")
	c.sees("3 rows", "us-east: …nightly-order-export")
	c.press("/", "dport=8080", "enter", "enter")
	c.sees("history 101 nodes", "Pods 1 pair")
	c.press("6")
	c.sees("4 changes")
	c.press("T", "live", "enter")
	c.sees("only the past can be shown")
	c.press("esc", "2", "F", "ops", "enter")
	c.sees("[ops]", "No drop or failure was recorded")
	c.press("7")
	c.sees("no agent", "This view shows now", "no kubeconfig")
}

func TestARowOfTheFleetLeadsToALiveTraceOnlyInItsOwnCluster(t *testing.T) {
	t.Parallel()
	for home, want := range map[string]string{"us-east": "[3 Trace]", "eu-west": "this row is of another cluster, us-east"} {
		c := openRemembering(t, "Events", &archive{diaries: incident(home)}, aroundThree, func(config *frame.Config) { config.Fleet = twoClusters() })
		c.sees("3 nodes", "48 denied")
		// The console is still asking its agents which cluster they are of.
		c.until(want, func() bool {
			c.press("t")
			return strings.Contains(c.text(), want)
		})
		if home == "us-east" {
			// The Pods are gone, so it is their workloads that are looked up.
			c.sees("● live", "unknown StatefulSet")
		}
	}
}

func TestLiveGraphsMarkAPolicyChangeAndNotAPodsStart(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var epoch atomic.Uint32
	c := open(t, bumping{s.source, &epoch}, Options{})
	bump := func(cause nodev1.Cause) {
		s.bump("worker-1", &nodev1.Epoch{Epoch: epoch.Load() + 1, Cause: cause})
		c.sees(fmt.Sprint("epoch ", epoch.Add(1)))
	}
	c.resize(400, 24)
	c.sees("_____")
	bump(nodev1.Cause_CAUSE_PODS)
	bump(nodev1.Cause_CAUSE_POLICY)
	c.until("one mark under each graph", func() bool { return strings.Count(c.text(), "▲") == 4 })
}

// bumping is a Source whose nodes are at an epoch that the test sets.
type bumping struct {
	Source
	epoch *atomic.Uint32
}

func (b bumping) Only(nodes ...string) (Source, error) {
	only, err := b.Source.Only(nodes...)
	return bumping{only, b.epoch}, err
}

func (b bumping) Status(ctx context.Context) client.Results[*nodev1.StatusResponse] {
	results := b.Source.Status(ctx)
	for _, status := range results.Values() {
		status.Epoch = b.epoch.Load()
	}
	return results
}
