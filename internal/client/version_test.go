package client

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
)

// olderAgent has none of the maps that a client asks for.
type olderAgent struct{ *clienttest.Agent }

func (olderAgent) DumpMap(r *nodev1.DumpMapRequest, _ grpc.ServerStreamingServer[nodev1.DumpMapResponse]) error {
	return status.Errorf(codes.InvalidArgument, "no map %s", r.GetName())
}

// serveAs serves an agent of version v0.1.0 under another description of the API.
func serveAs(t *testing.T, api grpc.ServiceDesc) *clienttest.Agent {
	t.Helper()
	dir, err := os.MkdirTemp("", "agent") // t.TempDir can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	agent := &clienttest.Agent{Name: "old", Version: "v0.1.0", Socket: filepath.Join(dir, "sock")}
	listener, err := net.Listen("unix", agent.Socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	server.RegisterService(&api, olderAgent{agent})
	go func() { _ = server.Serve(listener) }() // It fails only if stopped first.
	t.Cleanup(server.Stop)
	return agent
}

func TestOlderAgentDoesWhatItCanAndSaysWhatItLacks(t *testing.T) {
	api := nodev1.Node_ServiceDesc
	api.Methods = slices.DeleteFunc(slices.Clone(api.Methods), func(m grpc.MethodDesc) bool { return m.MethodName == "ListRuleHits" })
	api.Streams = slices.DeleteFunc(slices.Clone(api.Streams), func(s grpc.StreamDesc) bool { return s.StreamName == "Trace" })
	old := serveAs(t, api)
	c := connect(t, old)
	const advice, both = ": upgrade it, or use the juneau-top of its version", " (agent v0.1.0, juneau-top devel)"

	if err := c.Status(t.Context()).Err(); err != nil {
		t.Errorf("status: %v", err)
	}
	wantError(t, c.RuleHits(t.Context()).Err(), "the agent lacks the call ListRuleHits"+advice+both)
	wantError(t, c.Epochs(t.Context()).Err(), "the agent lacks the call ListEpochs"+advice+both)

	err := c.Dump(t.Context(), &nodev1.DumpMapRequest{Name: "new_map"}).Err()
	if wantError(t, err, "no map new_map"+both); !IsBadRequest(err) {
		t.Errorf("%v is no longer a bad request", err)
	}

	stream, err := c.Trace(t.Context(), Selector{})
	if err != nil {
		t.Fatal(err)
	}
	wantError(t, next(t, stream, Failed).Err, "the agent lacks the call Trace"+advice+both)

	// In the middle of a rollout, the newer node still answers.
	hits := connect(t, start(t, "new"), old).RuleHits(t.Context())
	if answers := hits.Answers(); hits.Err() != nil || len(answers) != 1 || answers[0].Node != "new" {
		t.Errorf("got %v, want an answer from the node new alone", hits)
	}
}

func TestServerOfAnotherAPIVersionIsNamedAsSuch(t *testing.T) {
	api := nodev1.Node_ServiceDesc
	api.ServiceName = "juneau.node.v2.Node"
	wantError(t, connect(t, serveAs(t, api)).Check(t.Context()), "the server lacks the API juneau.node.v1.Node")
}
