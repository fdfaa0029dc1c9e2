//go:build linux

package e2e

import (
	"context"
	"flag"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

var (
	soakSeed     = flag.Uint64("soak.seed", 1, "chooses the soak's faults and their order")
	soakDuration = flag.Duration("soak.duration", 0, "how long the soak lasts; every kind of fault comes at least once")
	soakFlood    = flag.Int("soak.flood", 1000, "new flows a second of the soak's flood")
)

var trouble = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE|.* level=ERROR ).*`)

// TestSoak is described in docs/internals/faults.md.
func TestSoak(t *testing.T) {
	t.Parallel()
	t.Logf("repeat with: make soak SEED=%d DURATION=%s", *soakSeed, *soakDuration)
	opening := openingScene(1)
	fleet, flags := startFleet(t)
	l := startLabOf(t, observingOn(t, observerNode), opening.manifests(), append(flags, "--http-listen="+soakMetrics)...)
	if fleet != nil {
		fleet.serve(l)
	}
	// An agent opens its history in the background, and the files would then seem leaked.
	for _, node := range soakAgents {
		l.awaitFirstWrite(node)
	}
	start := l.steadyHoldings()

	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	s := &soak{
		testLab: l, ctx: ctx, random: rand.New(rand.NewPCG(*soakSeed, 0)), scene: opening, tenants: 1, counts: map[string]int{},
		traffic: &soakTraffic{l: l, fail: fail, stops: map[int][]func(){}}, fleet: fleet,
	}
	defer s.releaseReaders()
	defer s.traffic.stopAll()
	for _, n := range soakNetworks {
		s.traffic.serve(n.name + "/server")
	}
	s.traffic.expect(opening, opening)
	stopNeighbours := s.startNeighbours()
	s.counts["kill"]++
	s.kill() // It measures a start, for killStarting to aim by.

	gentle := []fault{{"rule change", s.changeRules}, {"Pod change", s.changePods}, {"stall or release of readers", s.toggleReaders}}
	deadly := []fault{
		{"kill", s.kill}, {"change while dead", s.changeWhileDead},
		{"kill during start-up", s.killStarting}, {"kill during a change", s.killChanging},
	}
	if fleet != nil {
		deadly = append(deadly, fault{"kill during an insert", s.killSender}, fault{"kill of ClickHouse", s.killClickHouse})
	}
	s.deal(*soakDuration*2/3, slices.Concat(gentle, deadly))
	// A kill would hide leaked goroutines and descriptors, so the last agents get work too.
	s.deal(*soakDuration/3, slices.Repeat(gentle, 2))

	s.traffic.stopAll()
	stopNeighbours()
	s.releaseReaders()
	s.checkTraffic()
	peak := l.holdings()
	// Every Pod is replaced, so no conntrack entry has a reason to stay.
	s.scene = openingScene(s.tenants + 1)
	l.apply(s.scene.manifests())
	l.awaitHoldings(start)
	s.checkHistory()
	s.checkAgents()
	s.report(start, peak)
}

type fault struct {
	name   string
	inject func()
}

// soak injects faults into a lab, one at a time. Only the test's goroutine uses
// it, and no draw from random depends on timing, so a seed repeats its faults.
type soak struct {
	*testLab

	// ctx ends with the first packet that meets the wrong fate.
	ctx     context.Context //nolint:containedctx // It is the test's.
	random  *rand.Rand
	traffic *soakTraffic
	// fleet is nil without ClickHouse.
	fleet   *soakFleet
	scene   soakScene
	tenants int
	stalled []*grpc.ClientConn
	counts  map[string]int
	// startTime is how long the latest undisturbed start took.
	startTime time.Duration
}

// deal injects the faults in shuffled rounds, at least one, until the time is up.
func (s *soak) deal(duration time.Duration, faults []fault) {
	// One draw, however many rounds there is time for.
	next := rand.New(rand.NewPCG(s.random.Uint64(), 0))
	defer func() { s.random = next }()
	for end := time.Now().Add(duration); ; {
		for _, i := range s.random.Perm(len(faults)) {
			s.t.Log(time.Now().Format(time.StampMilli), faults[i].name)
			s.counts[faults[i].name]++
			faults[i].inject()
			s.linger()
			s.checkAgents()
		}
		if time.Now().After(end) {
			return
		}
	}
}

// linger lets the traffic try the nodes as they are.
func (s *soak) linger() {
	time.Sleep(2*roundInterval + s.within(8*roundInterval))
	s.checkTraffic()
}

func (s *soak) checkTraffic() {
	if err := context.Cause(s.ctx); err != nil {
		s.t.Fatalf("%v\nfrom %+v\nto   %+v", err, s.traffic.before, s.traffic.after)
	}
}

// checkAgents finds a crash, which the next apply would hide by starting an agent.
func (s *soak) checkAgents() {
	stopped, err := s.StoppedAgents(s.t.Context())
	check(s.t, err)
	if len(stopped) > 0 {
		s.t.Fatalf("the agents of %v ended by themselves", stopped)
	}
	for _, node := range soakAgents {
		log, err := s.AgentLog(s.t.Context(), node)
		check(s.t, err)
		if line := trouble.Find(log); line != nil {
			s.t.Fatalf("the agent of %s logged: %s", node, line)
		}
	}
}

func (s *soak) within(limit time.Duration) time.Duration {
	return time.Duration(s.random.Float64() * float64(limit))
}

func (s *soak) anyNode() string { return soakAgents[s.random.IntN(len(soakAgents))] }

func (s *soak) otherPods() soakScene {
	s.tenants++
	return s.scene.withOtherPods(s.random, s.tenants)
}

func (s *soak) otherRulesAndPods() soakScene { return s.otherPods().withOtherRules(s.random) }

// change takes the lab to the next scene, and returns how long its apply took.
// The disturbances come first, while either scene may be in force.
func (s *soak) change(next soakScene, disturbances ...func()) time.Duration {
	s.traffic.expect(s.scene, next)
	s.checkTraffic()
	for _, disturb := range disturbances {
		disturb()
		s.linger()
	}
	began := time.Now()
	s.apply(next.manifests())
	took := time.Since(began)
	s.scene = next
	s.traffic.expect(next, next)
	return took
}

func (s *soak) changeRules() { s.change(s.scene.withOtherRules(s.random)) }
func (s *soak) changePods()  { s.change(s.otherPods()) }

// toggleReaders has each node's events and a trace of everything go unread until
// its next call. They do not stay for good, since a trace keeps packets off the fast path.
func (s *soak) toggleReaders() {
	if s.stalled != nil {
		s.releaseReaders()
		return
	}
	for _, node := range soakNodes {
		conn := s.dialAgent(node)
		s.stalled = append(s.stalled, conn)
		events, err := nodev1.NewNodeClient(conn).Events(s.t.Context(), &nodev1.EventsRequest{Follow: true})
		check(s.t, err)
		trace, err := nodev1.NewNodeClient(conn).Trace(s.t.Context(), &nodev1.TraceRequest{})
		check(s.t, err)
		for _, stream := range []grpc.ServerStreamingClient[nodev1.EventBatch]{events, trace} {
			_, err := stream.Recv() // The first batch says that the subscription stands.
			check(s.t, err)
			s.counts["stalled readers"]++
		}
	}
}

func (s *soak) releaseReaders() {
	for _, conn := range s.stalled {
		conn.Close()
	}
	s.stalled = nil
}

// report logs the counts, and fails a soak that has tried nothing.
func (s *soak) report(start, peak holdings) {
	tr := s.traffic
	for name, n := range map[string]uint64{
		"allowed datagrams, all echoed":      tr.datagrams[mustArrive].Load(),
		"denied datagrams, none arrived":     tr.datagrams[mustNotArrive].Load(),
		"datagrams with a changing verdict":  tr.datagrams[mayArrive].Load(),
		"short TCP connections, all echoed":  tr.connections.Load(),
		"denied TCP connections, none taken": tr.deniedDials.Load(),
	} {
		if s.counts[name] = int(n); n == 0 {
			s.t.Errorf("%s: 0", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.counts)) {
		s.t.Logf("%9d %s", s.counts[name], name)
	}
	for _, name := range slices.Sorted(maps.Keys(start)) {
		// Of the many maps, only those that the soak has left fuller.
		if !strings.Contains(name, "_") || peak[name] != start[name] {
			s.t.Logf("%9d %s at the start and end, %d as the traffic stopped", start[name], name, peak[name])
		}
	}
}
