package client

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

var (
	web   = &nodev1.Pod{Name: "shop/web", Node: "a", Address: []byte{10, 0, 0, 2}, Vpc: "shop", VpcId: 2}
	db    = &nodev1.Pod{Name: "shop/db", Node: "b", Address: []byte{10, 0, 0, 3}, Vpc: "shop", VpcId: 2}
	vault = &nodev1.Pod{Name: "bank/vault", Node: "c", Address: []byte{10, 0, 0, 3}, Vpc: "bank", VpcId: 3}
)

func start(t *testing.T, name string) *clienttest.Agent {
	return (&clienttest.Agent{Name: name, Pods: []*nodev1.Pod{web, db, vault}}).Start(t)
}

func connect(t *testing.T, agents ...*clienttest.Agent) *Cluster {
	t.Helper()
	var routes []Route
	for _, a := range agents {
		routes = append(routes, SocketRoute(a.Name, a.Socket))
	}
	c, err := Connect(t.Context(), "test", routes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func next(t *testing.T, s *Stream, want State) Update {
	t.Helper()
	select {
	case u := <-s.Updates:
		if u.State != want {
			t.Fatalf("got state %d (%v), want %d", u.State, u.Err, want)
		}
		return u
	case <-time.After(30 * time.Second):
		t.Fatalf("no update with state %d", want)
		return Update{}
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

func TestFailingNodeLeavesTheOthersResults(t *testing.T) {
	a, b := start(t, "a"), start(t, "b")
	c := connect(t, b, a)
	a.Stop()
	results := c.Status(t.Context())
	if got := results.Answers(); results.Err() != nil || len(got) != 1 || got[0].Value.GetNode() != "b" {
		t.Fatalf("got %v", results)
	}
	wantError(t, results.Failures()[0], "a: no agent listens on "+a.Socket)
	if _, err := c.Pod(t.Context(), "shop/db"); err != nil {
		t.Errorf("lookup did not turn to the next node: %v", err)
	}
	b.Stop()
	wantError(t, c.Status(t.Context()).Err(), "; b: ")
}

func TestAddressesLearnTheirNodesNamesAndCountOnce(t *testing.T) {
	a, b := start(t, "a"), start(t, "b")
	c, err := Connect(t.Context(), "test", []Route{SocketRoute("", b.Socket), SocketRoute("", a.Socket), SocketRoute("", b.Socket)})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if got := c.Nodes(); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("got %v", got)
	}
	_, err = c.Only("aa")
	wantError(t, err, `unknown node "aa": did you mean a?`)
}

func TestTimesMoveToTheLocalClockAndSinceToTheNodes(t *testing.T) {
	a := (&clienttest.Agent{Name: "a", Skew: time.Hour}).Start(t)
	now := time.Now()
	a.Emit(&nodev1.Event{Time: now.Add(30 * time.Minute).UnixNano()}, &nodev1.Event{Time: now.Add(time.Hour).UnixNano()})
	events := connect(t, a).History(t.Context(), EventQuery{Since: now.Add(-10 * time.Minute)})[0].Value.GetEvents()
	if len(events) != 1 || time.Unix(0, events[0].GetTime()).Sub(now).Abs() > time.Minute {
		t.Errorf("at %d, got %v", now.UnixNano(), events)
	}
}

func TestUnknownPodListsNearMatches(t *testing.T) {
	c := connect(t, start(t, "a"))
	for _, name := range []string{"shop/bd", "db"} {
		_, err := c.Pod(t.Context(), name)
		wantError(t, err, "did you mean shop/db")
	}
}

func TestAddressResolvesInTheVpcOfTheOtherEnd(t *testing.T) {
	c, shared := connect(t, start(t, "a")), flow.End{Addr: netip.MustParseAddr("10.0.0.3")}
	for want, s := range map[string]Selector{
		"shop/web → shop/db": {Flow: flow.Flow{From: flow.End{Pod: "shop/web"}, To: shared}},
		"shop/db → shop/web": {Flow: flow.Flow{From: shared, To: flow.End{Addr: PodEnd(web).Addr}}},
		"any → 10.0.0.3":     {Flow: flow.Flow{To: shared}},
	} {
		s.Protocol = policy.AnyProtocol
		if got, err := c.Resolve(t.Context(), s); err != nil || got.String() != want {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
	_, err := c.Resolve(t.Context(), Selector{FromPod: web, ToPod: vault})
	wantError(t, err, "10.0.0.3 is the address of shop/db")
}

func TestClusterIPInsideASubnetResolvesToItsServiceIfTheVpcMayUseIt(t *testing.T) {
	dns := netip.MustParseAddr("10.0.0.10")
	for _, consumes := range []bool{true, false} {
		a := start(t, "a")
		a.Put(
			&policy.Vpc{Name: "shop", ID: 2, Services: consumes},
			&policy.Subnet{Name: "shop", Vpc: "shop", CIDR: netip.MustParsePrefix("10.0.0.0/24")},
			&policy.Service{Namespace: "kube-system", Name: "kube-dns", ClusterIPs: []netip.Addr{dns}, Ports: []policy.NamedPort{{Protocol: policy.UDP, Port: 53}}},
		)
		s := Selector{Flow: flow.Flow{From: flow.End{Pod: "shop/web"}, To: flow.End{Addr: dns, Port: 53}, Protocol: policy.UDP}}
		if got, err := connect(t, a).Resolve(t.Context(), s); err != nil || (got.ToService != nil) != consumes {
			t.Errorf("with consume %t: got %v, %v", consumes, got, err)
		}
	}
}

func TestFollowResumesWithoutGapOrDuplicate(t *testing.T) {
	for name, before := range map[string]uint64{"few": 3, "more than are remembered": remembered + 100} {
		t.Run(name, func(t *testing.T) {
			a, base := start(t, "a"), time.Now().UnixNano()
			event := func(visit uint64, at int64) *nodev1.Event { return &nodev1.Event{Visit: visit, Time: base + at} }
			for i := range before {
				a.Emit(event(i, int64(10*i)))
			}
			stream := connect(t, a).Follow(t.Context(), EventQuery{})
			if got := len(next(t, stream, Armed).Events); got != int(before) {
				t.Fatalf("history has %d events", got)
			}
			a.Stop()
			next(t, stream, Away)
			// One of them is older than the newest that was delivered.
			a.Emit(event(1e6, int64(10*before)-15), event(1e6+1, int64(10*before)))
			a.Start(t)
			if got := next(t, stream, Back).Events; len(got) != 2 || got[0].GetVisit() != 1e6 {
				t.Errorf("resumed with %d events", len(got))
			}
		})
	}
}

func TestRefusedStreamEndsInsteadOfRetrying(t *testing.T) {
	a := (&clienttest.Agent{Name: "a", Refusal: status.Error(codes.InvalidArgument, "unknown column")}).Start(t)
	stream := connect(t, a).Follow(t.Context(), EventQuery{})
	if err := next(t, stream, Failed).Err; !IsBadRequest(err) || err.Error() != "unknown column" {
		t.Errorf("got %v", err)
	}
	if _, open := <-stream.Updates; open {
		t.Error("the stream goes on")
	}
}

func TestTraceContactsOnlyItsNodesAndArmsThemAgain(t *testing.T) {
	a, b, c := start(t, "a"), start(t, "b"), start(t, "c")
	s := Selector{FromPod: web, ToPod: db}
	s.complete()
	stream, err := connect(t, a, b, c).Trace(t.Context(), s)
	if err != nil {
		t.Fatal(err)
	}
	next(t, stream, Armed)
	next(t, stream, Armed)
	b.Stop()
	next(t, stream, Away)
	b.Start(t)
	next(t, stream, Back)
	b.Emit(&nodev1.Event{Reason: 101})
	if u := next(t, stream, Unchanged); u.Node != "b" || len(u.Events) != 1 {
		t.Errorf("got %v", u)
	}
	if r := b.Traces(); len(r) != 2 || r[1].GetVpcId() != 2 || r[1].Proto == nil || r[1].Port != nil {
		t.Errorf("b was asked %v", r)
	}
	if c.Contacted() {
		t.Error("c hosts neither Pod, but was contacted")
	}
}

func TestNeedOfRootIsSaidOnceForAllNodes(t *testing.T) {
	denied := explainDial("/run/agent.sock", syscall.EACCES)
	err := summarize([]*NodeError{{"a", denied}, {"b", denied}})
	if !errors.Is(err, errNeedRoot) || err.Error() != errNeedRoot.Error() {
		t.Errorf("got %v", err)
	}
}

func TestEventsOfAnOlderAgentGetACause(t *testing.T) {
	a := start(t, "a")
	a.Emit(&nodev1.Event{Time: time.Now().UnixNano(), Reason: 303, Verdict: nodev1.Verdict_VERDICT_DROP, Policy: "SecurityGroup/db"})
	c := connect(t, a)
	history, live := c.History(t.Context(), EventQuery{})[0].Value.GetEvents(), next(t, c.Follow(t.Context(), EventQuery{}), Armed).Events
	if want := nodev1.EventCause_EVENT_CAUSE_NO_RULE; history[0].GetCause() != want || live[0].GetCause() != want {
		t.Errorf("the history has %v and the stream %v, want %v", history, live, want)
	}
}

func TestHairpinLegSelectsItsOwnPodsPacketsAndNoOthers(t *testing.T) {
	backend := Backend{netip.AddrPortFrom(PodEnd(web).Addr, 8080), web}
	s := Selector{Flow: flow.Flow{Protocol: policy.TCP}, FromPod: web, ToService: &Service{
		Addr: netip.MustParseAddr("10.96.0.1"), Ports: []ServicePort{{NamedPort: policy.NamedPort{Protocol: policy.TCP, Port: 80}, Backends: []Backend{backend}}},
		overlay: &policy.Vpc{ID: policy.VpcID(web.GetVpcId())},
	}}
	s.complete()
	node := &nodev1.Pod{Address: []byte{192, 0, 2, 1}}
	for from, want := range map[*nodev1.Pod]bool{web: true, node: true, db: false} {
		e := &nodev1.Event{
			VpcId: web.GetVpcId(), Proto: uint32(policy.TCP), SrcPod: from.GetName(), Saddr: from.GetAddress(), Sport: 40000,
			DstPod: web.GetName(), Daddr: web.GetAddress(), Dport: 8080,
		}
		if got := s.Legs()[1].Selects(e); got != want {
			t.Errorf("from %v: selected %t, want %t", PodEnd(from), got, want)
		}
	}
}
