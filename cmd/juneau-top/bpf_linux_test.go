package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/mapview"
)

// mapAgent serves real maps, in which every Pod is shop/web.
type mapAgent struct {
	nodev1.UnimplementedNodeServer
	view *mapview.View
}

func (*mapAgent) Owner(uint32, netip.Addr) mapview.Pod { return mapview.Pod{Name: "shop/web"} }
func (*mapAgent) Endpoint(uint32) string               { return "shop/web" }
func (*mapAgent) Vpc(uint32) string                    { return "prod" }
func (*mapAgent) Policy(uint64) string                 { return "" }

func (*mapAgent) Identify(context.Context, *nodev1.IdentifyRequest) (*nodev1.IdentifyResponse, error) {
	return &nodev1.IdentifyResponse{Node: "worker-1", Time: time.Now().UnixNano()}, nil
}

func (*mapAgent) ListObjects(request *nodev1.ListObjectsRequest, stream nodev1.Node_ListObjectsServer) error {
	agent := clienttest.Agent{Objects: []policy.Object{&policy.Pod{Name: "shop/web", Labels: map[string]string{"app": "web"}}}}
	return agent.ListObjects(request, stream)
}

func (a *mapAgent) ListMaps(ctx context.Context, _ *nodev1.ListMapsRequest) (*nodev1.ListMapsResponse, error) {
	return a.view.List(ctx)
}

func (a *mapAgent) DumpMap(request *nodev1.DumpMapRequest, stream nodev1.Node_DumpMapServer) error {
	return a.view.Dump(stream.Context(), request, stream.Send)
}

// serveMaps returns the socket of an agent whose conntrack table is full, with
// flows from source ports 0, 1, 2 and so on.
func serveMaps(tb testing.TB, entries uint32) string {
	tb.Helper()
	kerneltest.Require(tb)
	must := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
	}
	d, err := bpf.Load(bpf.Options{ConntrackEntries: entries})
	must(err)
	tb.Cleanup(func() { d.Close() })
	for i := range entries / 2 {
		key := bpf.CtKey{
			Scope: 1, Endpoint: 1, Hook: bpf.HookPodEgress, Proto: 6, Sport: bpf.SwapPort(uint16(i)), Dport: bpf.SwapPort(uint16(80 + i>>16)),
			Saddr: bpf.FromAddr(netip.MustParseAddr("10.0.1.5")), Daddr: bpf.FromAddr(netip.MustParseAddr("10.0.2.9")),
		}
		entry := bpf.CtEntry{State: 1, Direction: 1, Epoch: 3, FlagsSeen: 2, Packets: 12, Bytes: 3400, CreatedNs: 5e9, LastSeenNs: 6e9}
		must(d.PolicyCtMap.Put(key, entry))
		entry.Direction = 2
		must(d.PolicyCtMap.Put(bpf.Twin(key), entry))
	}

	agent := &mapAgent{}
	agent.view, err = mapview.New("worker-1", d, agent)
	must(err)
	socket := filepath.Join(tb.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "unix", socket)
	must(err)
	server := grpc.NewServer()
	nodev1.RegisterNodeServer(server, agent)
	go server.Serve(listener) //nolint:errcheck // Ends with Stop.
	tb.Cleanup(server.Stop)
	return socket
}

func runBPF(tb testing.TB, socket string, stdout io.Writer, line string) (stderr string, code exitStatus) {
	tb.Helper()
	var notices strings.Builder
	root := newRootCommand()
	root.SetOut(stdout)
	root.SetErr(&notices)
	code = run(tb.Context(), root, append([]string{"--addr", socket, "bpf"}, strings.Fields(line)...))
	return notices.String(), code
}

func TestBPFJSONKeepsItsPromisedFields(t *testing.T) {
	socket := serveMaps(t, 8)
	for line, fields := range map[string]string{
		"dump policy_ct_map --filter sport=2 --inner-key hook=egress": `"node":"worker-1" "epoch":3 "hook":"POLICY_HOOK_POD_EGRESS" "scope":1
			"saddr":"10.0.1.5" "daddr":"10.0.2.9" "sport":2 "dport":80 "proto":"TCP" "state":"CT_STATE_NEW" "direction":"request" "revoked":false
			"flags_seen":2 "packets":12 "bytes":3400 "last_seen_ns":6000000000 "src_pod":"shop/web" "dst_pod":"shop/web"`,
		"dump policy_epoch_map --all-nodes": `"node":"worker-1" "index":0 "epoch":0`,
		"list":                              `"node":"worker-1" "name":"policy_ct_map" "id": "kind":"hash" "max_entries":8,`,
	} {
		var out strings.Builder
		if stderr, code := runBPF(t, socket, &out, line+" -o json"); code != exitDone || stderr != "" {
			t.Fatalf("%s: status %d: %s", line, code, stderr)
		}
		for object := range strings.Lines(out.String()) {
			if !json.Valid([]byte(object)) {
				t.Errorf("%s: not JSON: %s", line, object)
			}
		}
		for _, field := range strings.Fields(fields) {
			if !strings.Contains(out.String(), field) {
				t.Errorf("%s: no %s in %s", line, field, &out)
			}
		}
	}
}

func TestBPFSaysWhatItLeftOutOrRefused(t *testing.T) {
	socket := serveMaps(t, 8)
	for _, c := range []struct {
		line   string
		lines  int
		stderr string
		code   exitStatus
	}{
		{"dump policy_ct_map", 9, "", exitDone},
		{"dump policy_ct_map --limit 3 -o csv", 4, "3 of 8 matching rows", exitDone},
		{"dump policy_ct_map --filter port=2 -o tree", 7, "", exitDone},
		{"dump policy_ct_map --filter port=9", 1, "matches no row of policy_ct_map, which has 8", exitDone},
		{"dump policy_ct_map --filter port=9 -o json", 0, "", exitDone},
		{"dump event_ring", 1, "ring buffer", exitDone},
		{"dump policy_ct", 0, "did you mean policy_ct_map", exitUsage},
		{"dump policy_ct_map --filter hook=up", 0, "pod_egress, pod_ingress", exitUsage},
		{"dump policy_ct_map --all-nodes=false", 0, "--node", exitUsage},
		{"dump policy_ct_map -n shop", 9, "", exitDone},
		{"dump policy_ct_map -n bank -o json", 0, "no Pod is in the scope bank", exitDone},
		{"dump policy_ct_map -l app=web --limit 3 -o csv", 4, "3 of 8 matching rows", exitDone},
		{"dump policy_ct_map -l app=db -o json", 0, "no Pod is in the scope app=db", exitDone},
		{"dump policy_epoch_map -n shop", 0, "its rows name no Pod", exitUsage},
		{"dump policy_ct_map --filter port=1,2", 0, "the agent predates", exitFailed},
		{"dump", 0, "bpf list", exitUsage},
	} {
		var out strings.Builder
		stderr, code := runBPF(t, socket, &out, c.line)
		if code != c.code || strings.Count(out.String(), "\n") != c.lines || !strings.Contains(stderr, c.stderr) || c.stderr == "" && stderr != "" {
			t.Errorf("%s: status %d\n%s%s", c.line, code, &out, stderr)
		}
	}
}
