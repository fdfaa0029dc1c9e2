package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/internal/kube"
)

// generated is the objects of a resource, which are made as they are sent.
type generated struct {
	count int
	make  func(int) runtime.Object
}

// forbidden is the count of a resource that may not be read.
const forbidden = -1

var kindOf = map[kube.Resource]string{
	kube.Pods: "Pod", kube.Namespaces: "Namespace", kube.Nodes: "Node", kube.Services: "Service", kube.Secrets: "Secret",
	kube.Vpcs: "Vpc", kube.Subnets: "Subnet", kube.NetworkACLs: "NetworkACL", kube.SecurityGroups: "SecurityGroup",
	kube.NATGateways: "NATGateway", kube.RouteTables: "RouteTable", kube.AccessControlPolicies: "AccessControlPolicy",
	kube.ExternalWorkloads: "ExternalWorkload", kube.RemoteClusters: "RemoteCluster", kube.RemotePodSlices: "RemotePodSlice",
}

// standIn is an API server that lists in pages. It accepts every write, and shows only new RemotePodSlices, to its watches.
type standIn struct {
	*httptest.Server
	objects map[kube.Resource]generated

	mu       sync.Mutex
	requests map[request]int
	slices   []json.RawMessage
}

type request struct {
	method   string
	resource kube.Resource
}

func newStandIn(tb testing.TB, objects map[kube.Resource]generated) *standIn {
	s := &standIn{objects: objects, requests: map[request]int{}}
	s.Server = httptest.NewServer(s)
	tb.Cleanup(s.Close)
	return s
}

func (s *standIn) asked(method string, resource kube.Resource) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[request{method, resource}]
}

// lead runs a controller until done holds.
func (s *standIn) lead(t *testing.T, log *slog.Logger, done func() bool) {
	c, err := New(&rest.Config{Host: s.URL}, log)
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	group.Go(func() { c.Lead(ctx, &term{}, func() {}) })
	await(t, time.Minute, done)
}

func await(tb testing.TB, limit time.Duration, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(limit); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatal("the controller never got there")
		}
	}
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var resource kube.Resource
	for known := range kindOf {
		if slices.Contains(strings.Split(r.URL.Path, "/"), known.Name) && (known != kube.Namespaces || path.Base(r.URL.Path) == known.Name) {
			resource = known
		}
	}
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	s.requests[request{r.Method, resource}]++
	if r.Method == http.MethodPost && resource == kube.RemotePodSlices {
		version := fmt.Sprintf(`"metadata":{"resourceVersion":"%d",`, len(s.slices)+2)
		s.slices = append(s.slices, json.RawMessage(strings.Replace(string(body), `"metadata":{`, version, 1)))
	}
	s.mu.Unlock()
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	switch g := s.objects[resource]; {
	case r.Method != http.MethodGet:
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		_, _ = w.Write(body)
	case g.count == forbidden:
		w.WriteHeader(http.StatusForbidden)
	case resource == kube.Resource{}, r.FormValue("sendInitialEvents") != "":
		w.WriteHeader(http.StatusNotFound)
	case path.Base(r.URL.Path) != resource.Name:
		_ = json.NewEncoder(w).Encode(g.make(0))
	case r.FormValue("watch") != "":
		s.watch(w, r, resource)
	default:
		s.list(w, r, resource)
	}
}

func (s *standIn) list(w http.ResponseWriter, r *http.Request, resource kube.Resource) {
	g, position := s.objects[resource], map[string]string{"resourceVersion": "1"}
	next, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	var items []runtime.Object
	for ; next < g.count && (limit == 0 || len(items) < limit); next++ {
		items = append(items, g.make(next))
	}
	if next < g.count {
		position["continue"] = strconv.Itoa(next)
	}
	_ = json.NewEncoder(w).Encode(map[string]any{
		"apiVersion": path.Join(resource.Group, resource.Version), "kind": kindOf[resource] + "List", "metadata": position, "items": items,
	})
}

func (s *standIn) watch(w http.ResponseWriter, r *http.Request, resource kube.Resource) {
	seconds, _ := strconv.Atoi(r.FormValue("timeoutSeconds"))
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	// Every list has version 1, and each slice the next.
	seen, _ := strconv.Atoi(r.FormValue("resourceVersion"))
	for seen--; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		s.mu.Lock()
		created := s.slices
		s.mu.Unlock()
		for ; resource == kube.RemotePodSlices && seen < len(created); seen++ {
			_ = json.NewEncoder(w).Encode(map[string]any{"type": "ADDED", "object": created[seen]})
		}
		_ = http.NewResponseController(w).Flush()
	}
}
