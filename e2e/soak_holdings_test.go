//go:build linux

package e2e

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/lab"
)

// soakMetrics is where each agent of a soak serves metrics, in its node's namespace.
const soakMetrics = "127.0.0.1:9480"

// holdings counts what could leak, by node and name.
type holdings map[string]int

func (l *testLab) holdings() holdings {
	l.t.Helper()
	h := holdings{}
	check(l.t, filepath.WalkDir(filepath.Join(l.folder(), "bpf"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			h["pins"]++
		}
		return err
	}))
	for _, node := range soakAgents {
		metrics := l.scrape(node)
		h[node+" goroutines"] = l.gauge(metrics, "go_goroutines")
		h[node+" descriptors"] = l.gauge(metrics, "process_open_fds")

		conn := l.dialAgent(node)
		list, err := nodev1.NewNodeClient(conn).ListMaps(l.t.Context(), &nodev1.ListMapsRequest{})
		conn.Close()
		check(l.t, err)
		for _, m := range list.GetMaps() {
			// An LRU map keeps what has expired until it wants the room.
			if m.GetKind() != "lru_hash" {
				h[node+" "+m.GetName()] = int(m.GetEntries())
			}
		}
	}
	return h
}

// steadyHoldings returns holdings that no connection, still closing, has inflated.
func (l *testLab) steadyHoldings() (h holdings) {
	l.t.Helper()
	eventually(l.t, "the agents to come to rest", func() bool {
		previous := h
		h = l.holdings()
		return maps.Equal(h, previous)
	})
	return h
}

// awaitHoldings waits for the sweep, and for unused rules to outlast their grace.
func (l *testLab) awaitHoldings(start holdings) {
	l.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		differences := l.holdings().differences(start)
		if len(differences) == 0 {
			return
		}
		if time.Now().After(deadline) {
			l.t.Fatalf("%s after the soak:\n%s", patience, strings.Join(differences, "\n"))
		}
	}
}

func (h holdings) differences(start holdings) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(start)) {
		// The count at the start may include a connection that was still closing.
		fewerIsFine := strings.HasSuffix(name, "goroutines") || strings.HasSuffix(name, "descriptors")
		if h[name] > start[name] || h[name] < start[name] && !fewerIsFine {
			lines = append(lines, fmt.Sprintf("%s: %d, and %d at the start", name, h[name], start[name]))
		}
	}
	return lines
}

func (l *testLab) scrape(node string) string {
	l.t.Helper()
	ns, err := l.Namespace(l.t.Context(), "node/"+node)
	check(l.t, err)
	defer ns.Close()
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, address string) (conn net.Conn, err error) {
			err = ns.Do(func() (err error) {
				conn, err = net.Dial(network, address)
				return err
			})
			return conn, err
		},
	}}
	response, err := client.Get("http://" + soakMetrics + "/metrics")
	check(l.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(l.t, err)
	return string(body)
}

func (l *testLab) gauge(metrics, name string) int {
	l.t.Helper()
	_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	n, err := strconv.Atoi(value)
	if err != nil {
		l.t.Fatalf("read the metric %s: %v", name, err)
	}
	return n
}

// dialAgent returns a connection for its caller to close. Its window is small
// and fixed, so an agent soon feels a reader that stops.
func (l *testLab) dialAgent(node string) *grpc.ClientConn {
	l.t.Helper()
	sockets, err := lab.Sockets(l.Name())
	check(l.t, err)
	conn, err := grpc.NewClient("unix://"+sockets[node], grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	check(l.t, err)
	return conn
}
