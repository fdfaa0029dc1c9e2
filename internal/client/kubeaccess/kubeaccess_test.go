package kubeaccess

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/flow"
)

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func await(t *testing.T, stream *client.Stream, want client.State) {
	t.Helper()
	select {
	case u := <-stream.Updates:
		if u.State != want {
			t.Fatalf("got %+v, want state %d", u, want)
		}
	case <-time.After(time.Minute):
		t.Fatalf("state %d never came", want)
	}
}

func TestLargeClusterIsListedInPagesAndCoveredInPart(t *testing.T) {
	s := newServer(t, 7000)
	s.pods[2].status = "CrashLoopBackOff"
	s.run(0, &clienttest.Agent{})
	cluster := s.connect().Limit(3)
	if known := len(cluster.Known()); known != 7000 || s.largest > pageSize || len(s.forwarded()) > 0 {
		t.Fatalf("found %d nodes in pages of %d, and connected to %v", known, s.largest, s.forwarded())
	}

	results := cluster.Status(t.Context())
	if len(results) != 3 || results[0].Value.GetNode() != nodeName(0) || len(s.forwarded()) != 3 {
		t.Fatalf("got %v through %v", results, s.forwarded())
	}
	wantError(t, results[1].Err, "agent-1", "no agent listens")
	wantError(t, results[2].Err, "agent-2 is not running: CrashLoopBackOff")

	cluster.Close()
	for deadline, open := time.Now().Add(time.Minute), 1; open > 0; time.Sleep(time.Millisecond) {
		s.change(func() { open = slices.Max(slices.Collect(maps.Values(s.forwards))) })
		if time.Now().After(deadline) {
			t.Fatal("a port-forward outlives the cluster")
		}
	}
}

func TestTraceConnectsOnlyToThePodsNodes(t *testing.T) {
	pods := []*nodev1.Pod{
		{Name: "shop/web", Node: nodeName(40), Address: []byte{10, 0, 0, 2}},
		{Name: "shop/db", Node: nodeName(90), Address: []byte{10, 0, 0, 3}},
	}
	for denied, want := range map[string][]string{
		"": {"agent-40", "agent-90"},
		// One agent must then say where the Pods are.
		"pod": {"agent-0", "agent-40", "agent-90"},
	} {
		s := newServer(t, 100)
		s.denied, s.homes = denied, map[string]string{"shop/web": nodeName(40)}
		for _, i := range []int{0, 40, 90} {
			s.run(i, &clienttest.Agent{Pods: pods})
		}
		cluster := s.connect().Limit(4)
		from, to := client.PodEnd(pods[0]), client.PodEnd(pods[1])
		pair, err := cluster.Resolve(t.Context(), client.Selector{Flow: flow.Flow{From: from, To: to}})
		if err != nil {
			t.Fatal(err)
		}
		stream, err := cluster.Trace(t.Context(), pair)
		if err != nil {
			t.Fatal(err)
		}
		await(t, stream, client.Armed)
		await(t, stream, client.Armed)
		if got := s.forwarded(); !slices.Equal(got, want) || stream.Omitted != 0 {
			t.Errorf("denied %q: connected to %v and omitted %d, want %v", denied, got, stream.Omitted, want)
		}

		// With an open end any node may take part, but the Pod's own must.
		if stream, err = cluster.Trace(t.Context(), client.Selector{Flow: flow.Flow{To: to}, ToPod: pair.ToPod}); err != nil {
			t.Fatal(err)
		}
		if want := []string{nodeName(0), nodeName(1), nodeName(2), nodeName(90)}; !slices.Equal(stream.Nodes, want) || stream.Omitted != 96 {
			t.Errorf("an open trace arms %v and omits %d", stream.Nodes, stream.Omitted)
		}
	}
}

func TestStreamComesBackInANewPodWithANewToken(t *testing.T) {
	s := newServer(t, 1)
	old := s.run(0, &clienttest.Agent{})
	stream := s.connect().Follow(t.Context(), client.EventQuery{})
	await(t, stream, client.Armed)

	old.Stop()
	await(t, stream, client.Away)
	s.change(func() {
		s.token = "second"
		s.pods = []pod{{"agent-new", nodeName(0), "Running"}, {"agent-old", nodeName(0), "Terminating"}}
	})
	s.run(0, &clienttest.Agent{})
	await(t, stream, client.Back)
}

func TestMissingPermissionIsNamed(t *testing.T) {
	for resource, want := range map[string]string{
		"pods":             "oncall may not list pods in namespace juneau-system",
		"secrets":          "oncall may not get secrets/juneau-token in namespace juneau-system",
		"pods/portforward": "oncall may not get and create pods/portforward in namespace juneau-system",
	} {
		s := newServer(t, 2)
		s.denied = resource
		cluster, err := Connect(t.Context(), "test", s.config)
		if err == nil {
			err = cluster.Status(t.Context()).Err()
			cluster.Close()
		}
		wantError(t, err, want, "--role juneau-viewer --user oncall")
		if !client.IsRefusal(err) || strings.Count(err.Error(), want) != 1 {
			t.Errorf("%s: %v is not one refusal", resource, err)
		}
	}
}

func TestMissingInstallationIsNamed(t *testing.T) {
	_, err := Connect(t.Context(), "test", newServer(t, 0).config)
	wantError(t, err, "not installed", "kubectl apply -k deploy")

	s := newServer(t, 1)
	s.token = ""
	_, err = Connect(t.Context(), "test", s.config)
	wantError(t, err, "Secret juneau-system/juneau-token is missing")
}

func TestNodesWithoutAgentAreToldFromThoseLeftOut(t *testing.T) {
	s := newServer(t, 7000)
	nodes := []string{"windows-1", "new-1"}
	for i := range 7000 {
		nodes = append(nodes, nodeName(i))
	}
	s.run(1, &clienttest.Agent{State: &nodev1.StatusResponse{Nodes: nodes}})
	cluster, err := s.connect().Only(nodeName(1), nodeName(2))
	if err != nil {
		t.Fatal(err)
	}
	got, err := cluster.Limit(1).NodesWithoutAgent(t.Context())
	if want := []string{"new-1", "windows-1"}; err != nil || !slices.Equal(got, want) || len(s.forwarded()) != 1 {
		t.Errorf("got %v, %v through %v, want %v through one Pod", got, err, s.forwarded(), want)
	}
}

func TestNodeThatJoinsIsFoundByListingPods(t *testing.T) {
	t.Parallel()
	s := newServer(t, 1)
	s.run(0, &clienttest.Agent{})
	cluster := s.connect()
	defer cluster.Watch(t.Context())()
	stream := cluster.Follow(t.Context(), client.EventQuery{})
	await(t, stream, client.Armed)

	s.change(func() { s.pods = append(s.pods, pod{name: "agent-1", node: nodeName(1), status: "Running"}) })
	s.run(1, &clienttest.Agent{})
	await(t, stream, client.Armed)
	if nodes := cluster.Current().Nodes(); len(nodes) != 2 {
		t.Errorf("the cluster has %v", nodes)
	}
}

func TestAgentThatListsNoNodesDoesNotVouchForThem(t *testing.T) {
	s := newServer(t, 1)
	s.run(0, &clienttest.Agent{State: &nodev1.StatusResponse{}})
	_, err := s.connect().NodesWithoutAgent(t.Context())
	wantError(t, err, "too old to list")
}
