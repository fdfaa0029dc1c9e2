//go:build linux

package e2e

import (
	"fmt"
	"io"
	"maps"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/traffic"
)

// flowFates is the counts in a line of `flows -o json`.
type flowFates struct{ Opened, Connected, Refused, Unanswered, Dropped int }

type flowLine struct {
	flowFates

	Src, Dst, Proto, Service string
	Dport                    int
	Sent                     int `json:"sent_bytes"`
	Received                 int `json:"received_bytes"`
	Handshake                int `json:"handshake_ns"`
}

// wantFlows waits until `flows` prints exactly these rows, and returns its lines.
func (l *testLab) wantFlows(want map[string]flowFates, args ...string) map[string]flowLine {
	l.t.Helper()
	got, lines := map[string]flowFates{}, map[string]flowLine{}
	defer func() {
		if !maps.Equal(got, want) {
			l.t.Logf("flows %v:\n got %v\nwant %v", args, got, want)
		}
	}()
	eventually(l.t, "the flows that were sent", func() bool {
		clear(got)
		for _, f := range decode[flowLine](l.t, l.top(append([]string{"flows", "-o", "json"}, args...)...)) {
			key := strings.TrimSpace(fmt.Sprintf("%s %s %s/%d %s", f.Src, f.Dst, f.Proto, f.Dport, f.Service))
			got[key], lines[key] = f.flowFates, f
		}
		return maps.Equal(got, want)
	})
	return lines
}

// replica returns a Pod of the StatefulSet of an app.
func replica(name, app, node, address string) string {
	owner := fmt.Sprintf("ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: %s, uid: x, controller: true}], labels:", app)
	return strings.Replace(appPod(name, app, node, address), "labels:", owner, 1)
}

func TestFlowsEqualWhatWasSentWhateverTheEventRate(t *testing.T) {
	t.Parallel()
	rest := appPod("client", "client", "worker-1", "10.244.1.1") + appPod("near", "near", "worker-1", "10.244.1.2") +
		appPod("far", "far", "worker-2", "10.244.2.2") + appPod("closed", "closed", "worker-2", "10.244.2.3") +
		netpol("closed", "closed", "policyTypes: [Ingress]") + replica("web-0", "web", "worker-1", "10.244.1.4") +
		service("web", "web", "10.96.0.1", "ports: [{port: 80, targetPort: 8080}]") +
		service("closed", "closed", "10.96.0.2", "ports: [{port: 80, targetPort: 8080}]")
	l := startLab(t, rest+replica("web-1", "web", "worker-2", "10.244.2.4"), "--event-rate", "1")
	for _, server := range []string{"n1/near", "n1/far", "n1/web-0", "n1/web-1"} {
		l.serve(server, 8080)
	}
	const from, payload = "n1/client", 100_000
	at := func(pod string, port uint16) string { return netip.AddrPortFrom(l.address(pod), port).String() }
	fail := func(times int, address string, wait time.Duration) {
		for range times {
			if _, err := l.dialAt("tcp", from, address, wait); err == nil {
				t.Fatalf("connected to %s", address)
			}
		}
	}
	for address, times := range map[string]int{at("n1/near", 8080): 7, at("n1/far", 8080): 9, "10.96.0.1:80": 20} {
		for range times {
			check(t, l.reaches(from, address).Close())
		}
	}
	long := l.connect(from, "n1/far", 8080)
	_, err := long.Write(make([]byte, payload))
	check(t, err)
	_, err = io.ReadFull(long, make([]byte, payload))
	check(t, err)

	fail(4, at("n1/near", 81), patience)
	fail(5, at("n1/far", 81), patience)
	fail(1, at("n1/closed", 8080), 1200*time.Millisecond) // Long enough to repeat the SYN.
	fail(2, at("n1/closed", 8080), 50*time.Millisecond)
	fail(3, "10.96.0.2:80", 50*time.Millisecond)
	l.nftIn("node/worker-1", "table ip flows {\nchain c {\ntype filter hook forward priority 0; tcp dport 82 drop\n}\n}")
	l.nftIn("node/worker-2", "table ip flows {\nchain c {\ntype filter hook forward priority 0; tcp dport 83 drop\n}\n}")
	fail(2, at("n1/far", 82), 50*time.Millisecond)
	fail(2, at("n1/far", 83), 50*time.Millisecond)

	echo := l.socket("n1/far", "udp4", ":53")
	l.socket("n1/far", "udp4", ":514")
	for range 3 {
		l.sendUDP(from, "n1/far", 53, []byte("question"))
		_, asker, err := echo.ReadFrom(make([]byte, 16))
		check(t, err)
		_, err = echo.WriteTo([]byte("answer"), asker)
		check(t, err)
		l.sendUDP(from, "n1/far", 514, []byte("line"))
		l.sendUDP(from, "n1/closed", 514, []byte("line"))
	}
	l.sendUDP(from, "n1/far", 54, []byte("anyone?"))

	const far, web = "n1/client n1/far tcp/8080", "n1/client StatefulSet/n1/web tcp/80 n1/web"
	want := map[string]flowFates{
		"n1/client n1/near tcp/8080":           {Opened: 7, Connected: 7},
		far:                                    {Opened: 10, Connected: 10},
		web:                                    {Opened: 20, Connected: 20},
		"n1/client n1/near tcp/81":             {Opened: 4, Refused: 4},
		"n1/client n1/far tcp/81":              {Opened: 5, Refused: 5},
		"n1/client n1/closed tcp/8080":         {Opened: 3, Dropped: 3},
		"n1/client n1/closed tcp/80 n1/closed": {Opened: 3, Dropped: 3},
		"n1/client n1/far tcp/82":              {Opened: 2, Dropped: 2},
		"n1/client n1/far tcp/83":              {Opened: 2, Dropped: 2},
		"n1/client n1/far udp/53":              {Opened: 3, Connected: 3},
		"n1/client n1/far udp/514":             {Opened: 3},
		"n1/client n1/closed udp/514":          {Opened: 3, Dropped: 3},
		"n1/client n1/far udp/54":              {Opened: 1, Refused: 1},
	}
	// The client's node alone cannot know why these had no answer.
	alone := maps.Clone(want)
	for _, key := range []string{"n1/client n1/closed tcp/8080", "n1/client n1/closed tcp/80 n1/closed", "n1/client n1/far tcp/83"} {
		alone[key] = flowFates{Opened: want[key].Opened, Unanswered: want[key].Opened}
	}
	alone["n1/client n1/closed udp/514"] = flowFates{Opened: 3}
	l.wantFlows(alone, "--node", "worker-1")
	if f := l.wantFlows(want)[far]; min(f.Sent, f.Received) < payload || max(f.Sent, f.Received) > payload*3/2 || f.Handshake == 0 {
		t.Errorf("an open connection echoed %d bytes, and its row is %+v", payload, f)
	}
	l.wantFlows(map[string]flowFates{"n1/client n1/closed tcp/8080": {Opened: 6, Dropped: 6}}, "closed", "--node", "worker-2", "--filter", "proto=tcp")

	// The workload's row keeps the counts of a Pod that has left.
	l.apply(rest)
	check(t, l.reaches(from, "10.96.0.1:80").Close())
	want[web] = flowFates{Opened: 21, Connected: 21}
	l.wantFlows(want)

	player := l.record(filepath.Join(t.TempDir(), "flows.jrec"))()
	if rows := traffic.Merge(player.Flows(t.Context(), client.FlowQuery{}).Values()...).Rows; len(rows) != len(want) {
		t.Errorf("the recording has %d rows, want %d", len(rows), len(want))
	}
}
