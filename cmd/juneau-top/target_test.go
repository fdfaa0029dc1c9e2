package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/install"
)

// TestMain keeps the tests away from the cluster of whoever runs them.
func TestMain(m *testing.M) {
	if err := os.Setenv("KUBECONFIG", os.DevNull); err != nil {
		panic(err)
	}
	m.Run()
}

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCurrentContextIsTheTargetUnlessAFlagNamesAnother(t *testing.T) {
	// The server's complaint shows what it was sent.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.Header.Get("Authorization")+" as "+r.Header.Get("Impersonate-User"), http.StatusInternalServerError)
	}))
	defer server.Close()
	t.Setenv("KUBECONFIG", tempFile(t, `{apiVersion: v1, kind: Config, current-context: prod,
clusters: [{name: c, cluster: {server: "`+server.URL+`", insecure-skip-tls-verify: true}}],
users: [{name: a, user: {token: one}}, {name: b, user: {token: two}}],
contexts: [{name: prod, context: {cluster: c, user: a}}, {name: staging, context: {cluster: c, user: b}}]}`))
	for line, want := range map[string]string{
		"status":                                      "Bearer one",
		"status --context staging":                    "Bearer two",
		"status --token three --as oncall":            "Bearer three as oncall",
		"status --context stagin":                     "did you mean staging?",
		"status --request-timeout soon":               "timeout",
		"status --kubeconfig " + t.TempDir() + "/no":  "read the kubeconfig",
		"status --kubeconfig " + tempFile(t, "{nope"): "read the kubeconfig",
		"status --addr " + t.TempDir() + "/s":         "no agent listens",
	} {
		runLine(t.Context(), line, nil).want(t, exitFailed, "", want)
	}
	runLine(t.Context(), "status --kubeconfig "+tempFile(t, ""), nil).want(t, exitUsage, "", "no current context")
	runLine(t.Context(), "__complete status --context st", nil).want(t, exitDone, "staging\n", "")
}

func TestLoopbackAddressTakesAToken(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	(&clienttest.Agent{Name: "a"}).Serve(t, listener, grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if strings.Join(metadata.ValueFromIncomingContext(stream.Context(), install.TokenHeader), "") != "Bearer right" {
			return status.Error(codes.Unauthenticated, "wrong token")
		}
		return next(service, stream)
	}))
	line := "events --addr " + listener.Addr().String() + " --token-file "
	runLine(t.Context(), line+tempFile(t, "right\n"), nil).want(t, exitDone, "", "no recent event")
	runLine(t.Context(), line+tempFile(t, "left"), nil).want(t, exitFailed, "", "wrong token")
	runLine(t.Context(), line+tempFile(t, "\n"), nil).want(t, exitUsage, "", "one line")
}

func TestCommandSaysHowManyNodesItCovers(t *testing.T) {
	line := "status -o json"
	for _, name := range []string{"a-1", "b-1", "b-2"} {
		line += " --addr " + (&clienttest.Agent{Name: name}).Start(t).Socket
	}
	for flags, want := range map[string]struct {
		nodes        int
		first, cover string
	}{
		"":                          {3, "a-1", ""},
		" --max-nodes 2":            {2, "a-1", "covering 2 of 3 nodes"},
		" --max-nodes 1 --node b-*": {1, "b-1", "covering 1 of 2 nodes"},
		" --max-nodes 1 --node b-2": {1, "b-2", ""},
	} {
		r := runLine(t.Context(), line+flags, nil)
		r.want(t, exitDone, want.first, want.cover)
		if strings.Count(r.stdout, "\n") != want.nodes || (r.stderr == "") != (want.cover == "") {
			t.Errorf("%s: printed %q and %q", flags, r.stdout, r.stderr)
		}
	}
	runLine(t.Context(), line+" --node c-*", nil).want(t, exitFailed, "", "no node matches")
}

func TestNodeWithoutAgentIsNotCalledUnknown(t *testing.T) {
	agent := (&clienttest.Agent{Name: "a-1", State: &nodev1.StatusResponse{Nodes: []string{"a-1", "a-2", "b-1"}}}).Start(t)
	cluster, err := client.Connect(t.Context(), "test", []client.Route{client.SocketRoute(agent.Name, agent.Socket)})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	for nodes, want := range map[string]string{
		"a-2":     "node a-2 has no agent",
		"a-1 b-*": "node b-1 has no agent",
		"a-* c-1": `unknown node "c-1"`,
	} {
		_, err := (&target{nodes: strings.Fields(nodes)}).narrow(t.Context(), cluster.WithEveryAgent())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--node %s: got %v, want %q", nodes, err, want)
		}
	}
}
