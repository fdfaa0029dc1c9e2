//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	engine "github.com/juneau-top/juneau-top/internal/testenv/clickhouse"
)

// insertTime is about how long ClickHouse takes for one of the soak's inserts.
const insertTime = 20 * time.Millisecond

// soakFleet is the ClickHouse of a soak, with a proxy on each node that can catch an insert under way.
type soakFleet struct {
	*engine.Server

	ambushes map[string]chan ambush
}

// ambush takes a node's next insert. The agent never gets its answer.
type ambush struct {
	// killed is closed after the kill, and stored then tells whether ClickHouse had answered that it has the rows.
	killed chan struct{}
	stored chan bool
}

// startFleet returns the agents' flags too. It returns nil if ClickHouse is not installed, except in CI.
func startFleet(t *testing.T) (*soakFleet, []string) {
	if !engine.Debian.Installed() && os.Getenv("CI") == "" {
		t.Log("ClickHouse is not installed, so its faults are left out")
		return nil, nil
	}
	f := &soakFleet{Server: engine.Start(t, engine.Debian), ambushes: map[string]chan ambush{}}
	return f, []string{"--history-url=" + f.URL, "--history-interval=200ms"}
}

// serve puts the server's port on each node's loopback.
func (f *soakFleet) serve(l *testLab) {
	target, err := url.Parse(f.URL)
	check(l.t, err)
	for _, node := range soakAgents {
		f.ambushes[node] = make(chan ambush)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = ambusher(f.ambushes[node])
		proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
		listener := l.listen("node/"+node, netip.MustParseAddrPort(target.Host).Port())
		go http.Serve(listener, proxy) //nolint:errcheck,gosec // It ends with the listener.
	}
}

type ambusher <-chan ambush

func (ambushes ambusher) RoundTrip(req *http.Request) (*http.Response, error) {
	if strings.HasPrefix(req.URL.Query().Get("query"), "INSERT") {
		select {
		case a := <-ambushes:
			response, err := http.DefaultTransport.RoundTrip(req)
			if err == nil {
				response.Body.Close()
			}
			<-a.killed
			a.stored <- err == nil && response.StatusCode == http.StatusOK
			return nil, errors.New("the answer is lost")
		default:
		}
	}
	return http.DefaultTransport.RoundTrip(req)
}

// killInserting changes the rules, and calls kill as the node sends the edits to ClickHouse, or soon after.
func (s *soak) killInserting(victim, node string, kill func()) {
	next, delay := s.scene.withOtherRules(s.random), s.within(2*insertTime)
	s.change(next, func() {
		applying, a := s.startApply(next), ambush{make(chan struct{}), make(chan bool)}
		select {
		case s.fleet.ambushes[node] <- a:
		case <-time.After(patience):
			s.t.Fatalf("the agent of %s sends nothing to ClickHouse", node)
		}
		nap(delay)
		kill()
		close(a.killed)
		if <-a.stored {
			s.counts[victim+" killed with an insert stored and not acknowledged"]++
		} else {
			s.counts[victim+" killed with an insert under way"]++
		}
		<-applying
	})
}

func (s *soak) killSender() {
	node := s.anyNode()
	agent := s.openAgent(node)
	s.killInserting("agents", node, func() { s.killProcess(agent) })
}

// killClickHouse leaves the agents something to catch up with.
func (s *soak) killClickHouse() {
	s.killInserting("ClickHouse servers", s.anyNode(), s.fleet.Kill)
	s.changePods()
	s.fleet.Restart()
}

// checkHistory kills every agent once more, which makes their sums final, and then checks what they hold.
func (s *soak) checkHistory() {
	request := &nodev1.ListHistoryRequest{
		Until: time.Now().UnixNano(), Parts: []nodev1.HistoryPart{history.Events, history.Flows, history.Samples, history.Edits},
	}
	for _, node := range soakAgents {
		check(s.t, s.KillAgent(s.t.Context(), node))
	}
	s.apply(s.scene.manifests())
	for _, node := range soakAgents {
		h := s.history(node, request)
		s.counts["events in history"] += len(h.GetEvents())
		s.counts["edits in history"] += len(h.GetEdits())
		if len(h.GetEvents()) == 0 || len(h.GetFlows()) == 0 || len(h.GetEdits()) == 0 {
			s.t.Errorf("%s has %d events, %d flows and %d edits", node, len(h.GetEvents()), len(h.GetFlows()), len(h.GetEdits()))
		}
		if err := errors.Join(distinct(h.GetEvents()), distinct(h.GetEdits()), s.withinTheFlood(h.GetFlows())); err != nil {
			s.t.Errorf("%s: %v", node, err)
		}
		if s.fleet != nil {
			s.awaitCopy(node, request)
		}
	}
}

// history returns a node's whole answer.
func (l *testLab) history(node string, request *nodev1.ListHistoryRequest) *nodev1.History {
	l.t.Helper()
	stream, err := l.agent(node).ListHistory(l.t.Context(), request)
	check(l.t, err)
	whole := new(nodev1.History)
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return whole
		}
		check(l.t, err)
		proto.Merge(whole, part)
	}
}

func distinct[M proto.Message](rows []M) error {
	seen := map[string]bool{}
	for _, row := range rows {
		key, err := proto.MarshalOptions{Deterministic: true}.Marshal(row)
		if err != nil || seen[string(key)] {
			return errors.Join(err, fmt.Errorf("history has this twice: %v", row))
		}
		seen[string(key)] = true
	}
	return nil
}

// withinTheFlood finds a sum that a restart has counted again. A kill may lose flows, so fewer are no fault.
func (s *soak) withinTheFlood(flows []*nodev1.Flow) error {
	opened := 0
	for _, f := range flows {
		if f.GetRole() == nodev1.FlowRole_FLOW_ROLE_CLIENT && f.GetSrc().GetPod() == "n1/flooder" {
			opened += int(f.GetCounts().GetOpened())
		}
	}
	s.counts["flows of the flood in history"] += opened
	if sent := s.counts["udp flows of the flood, all answered"] + s.counts["tcp flows of the flood, all answered"]; opened > sent {
		return fmt.Errorf("history has %d flows of a flood of %d", opened, sent)
	}
	return nil
}

// awaitCopy waits until ClickHouse answers as the node does.
func (s *soak) awaitCopy(node string, request *nodev1.ListHistoryRequest) {
	db, err := clickhouse.Open(s.fleet.URL, clickhouse.Credentials{User: engine.Reader, Password: engine.Password})
	check(s.t, err)
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		copies, err := db.Read(s.t.Context(), request, []string{node}, "")
		check(s.t, err)
		want, got := s.history(node, request), new(nodev1.History)
		if len(copies) == 1 {
			got = copies[0].History
		}
		err = errors.Join(sameRows("event", got.GetEvents(), want.GetEvents()), sameRows("flow", got.GetFlows(), want.GetFlows()),
			sameRows("sample", got.GetSamples(), want.GetSamples()), sameRows("edit", got.GetEdits(), want.GetEdits()))
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%s: %v", node, err)
		}
	}
}

func sameRows[M proto.Message](what string, got, want []M) error {
	for i := range min(len(got), len(want)) {
		if !proto.Equal(got[i], want[i]) {
			return fmt.Errorf("%s %d is\n%v\nin ClickHouse, and on the node\n%v", what, i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("ClickHouse has %d %ss, and the node %d", len(got), what, len(want))
	}
	return nil
}
