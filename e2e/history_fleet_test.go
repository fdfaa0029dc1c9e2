//go:build linux

package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	engines "github.com/juneau-top/juneau-top/internal/testenv/clickhouse"
)

// relayTo lets node n reach an engine at 127.0.0.1:8123.
func (l *testLab) relayTo(server *engines.Server) {
	l.t.Helper()
	target, err := url.Parse(server.URL)
	check(l.t, err)
	relay := &httptest.Server{
		Listener: l.listen("node/n", 8123),
		Config:   &http.Server{Handler: httputil.NewSingleHostReverseProxy(target), ReadHeaderTimeout: time.Minute},
	}
	relay.Start()
	l.t.Cleanup(relay.Close)
}

func TestClickHouseGivesTheSameRowsAsTheNode(t *testing.T) {
	t.Parallel()
	for _, engine := range []engines.Engine{engines.Debian, engines.Chdb} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			server := engines.Start(t, engine)
			db, err := clickhouse.Open(server.URL, clickhouse.Credentials{User: engines.Reader, Password: engines.Password})
			check(t, err)
			l := startLab(t, closedServer(), "--history-url=http://127.0.0.1:8123", "--history-interval=50ms", "--cluster-name=prod", "--http-listen="+soakMetrics)

			// All of this happens while ClickHouse cannot be reached.
			l.serve("shop/db", 80)
			echoes(t, l.connect("shop/quiet", "shop/db", 80))
			l.apply(strings.Replace(closedServer(), "port: 80", "port: 81", 1))
			for range 20 {
				l.sendUDP("shop/noisy", "shop/db", 53, []byte("x"))
			}
			l.blocked("shop/quiet", "shop/db", 80)
			eventually(t, "the outage in status", func() bool { return strings.Contains(l.top("status"), "connection refused") })
			l.relayTo(server)
			eventually(t, "the agent to catch up", func() bool {
				status := l.nodeStatus("n")
				return status.GetSending().GetSent() > 0 && !strings.Contains(status.String(), "ClickHouse")
			})
			if metrics := l.scrape("n"); l.gauge(metrics, "juneau_history_send_failures_total") == 0 || l.gauge(metrics, "juneau_history_records_sent_total") == 0 {
				t.Error("the metrics lack the failures, or the records that were sent")
			} else if !strings.Contains(metrics, "\njuneau_history_send_lag_seconds ") {
				t.Error("the metrics lack the lag, on which an alert depends")
			}

			// The minute's sums become final when the agent stops.
			until := time.Now().UnixNano()
			check(t, unix.Kill(l.agentProcess("n"), unix.SIGTERM))
			eventually(t, "the agent to stop", func() bool {
				stopped, err := l.StoppedAgents(t.Context())
				return err == nil && len(stopped) == 1
			})
			check(t, l.StartAgent(t.Context(), "n"))

			for _, filter := range []string{"", "src_pod=shop/quiet port=80", "not quiet"} {
				req := &nodev1.ListHistoryRequest{
					Until: until, EventFilters: []string{filter}, FlowFilters: []string{filter},
					Parts: []nodev1.HistoryPart{history.Events, history.Flows, history.Samples, history.Edits, history.Objects},
				}
				var node *nodev1.History
				var fleet []clickhouse.NodeHistory
				defer func() {
					if t.Failed() {
						t.Logf("for %q the node has\n%v\nand ClickHouse\n%v", filter, node, fleet)
					}
				}()
				eventually(t, "the same rows", func() bool {
					node = l.history("n", req)
					fleet, err = db.Read(t.Context(), req, nil, "")
					check(t, err)
					return len(fleet) == 1 && proto.Equal(fleet[0].History, node)
				})
				if min(len(node.GetEvents()), len(node.GetFlows()), len(node.GetSamples()), len(node.GetEdits()), len(node.GetObjects())) == 0 {
					t.Errorf("a part is empty for %q", filter)
				}
			}
		})
	}
}
