package kubeaccess

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/install"
)

// server stands in for an API server that has more nodes than a test can run.
// It forwards ports over SPDY only; e2e/cluster covers WebSocket.
type server struct {
	t      testing.TB
	config *rest.Config

	mu sync.Mutex
	// pods are the agents', by node. homes holds the node of each other Pod.
	pods  []pod
	homes map[string]string
	token string
	// denied is a resource that the user may not use.
	denied string
	// listening holds the address of the agent in each Pod.
	listening map[string]string
	// forwards counts the open sessions of each Pod that ever had one.
	forwards map[string]int
	largest  int
}

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

func newServer(t testing.TB, nodes int) *server {
	s := &server{t: t, token: "first", listening: map[string]string{}, forwards: map[string]int{}}
	for i := range nodes {
		s.pods = append(s.pods, pod{name: "agent-" + strconv.Itoa(i), node: nodeName(i), status: "Running"})
	}
	mux, agents := http.NewServeMux(), "/api/v1/namespaces/"+install.Namespace
	mux.HandleFunc("GET "+agents+"/pods", s.guard("list", "pods", s.list))
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/pods/{name}", s.guard("get", "pod", s.get))
	mux.HandleFunc("GET "+agents+"/secrets/"+install.TokenSecret, s.guard("get", "secrets", s.secret))
	mux.HandleFunc("GET "+agents+"/secrets/"+install.PayloadSecret, s.guard("get", "payload secret", http.NotFound))
	mux.HandleFunc("POST "+agents+"/pods/{name}/portforward", s.guard("create", "pods/portforward", s.forward))
	web := httptest.NewServer(mux)
	t.Cleanup(web.Close)
	s.config = &rest.Config{Host: web.URL}
	return s
}

func (s *server) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// run starts an agent in the Pod of node i. It demands the token of this moment.
func (s *server) run(i int, agent *clienttest.Agent) *clienttest.Agent {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatal(err)
	}
	var want string
	s.change(func() { s.listening[s.pods[i].name], want = listener.Addr().String(), install.TokenScheme+s.token })
	agent.Name = nodeName(i)
	agent.Serve(s.t, listener, grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if !slices.Contains(metadata.ValueFromIncomingContext(stream.Context(), install.TokenHeader), want) {
			return status.Error(codes.Unauthenticated, "wrong token")
		}
		return next(service, stream)
	}))
	return agent
}

func (s *server) connect() *client.Cluster {
	s.t.Helper()
	cluster, err := Connect(s.t.Context(), "test", s.config)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { cluster.Close() })
	return cluster
}

func (s *server) forwarded() (pods []string) {
	s.change(func() { pods = slices.Sorted(maps.Keys(s.forwards)) })
	return pods
}

func reply[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // The client has then gone.
}

func fail(w http.ResponseWriter, err *apierrors.StatusError) {
	err.ErrStatus.APIVersion, err.ErrStatus.Kind = "v1", "Status"
	reply(w, int(err.ErrStatus.Code), err.ErrStatus)
}

func (s *server) guard(verb, resource string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var denied bool
		if s.change(func() { denied = s.denied == resource }); denied {
			fail(w, apierrors.NewForbidden(corev1.Resource(resource), "", fmt.Errorf("User %q cannot %s resource %q", "oncall", verb, resource)))
			return
		}
		next(w, r)
	}
}

func table(pods ...pod) metav1.Table {
	t := metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{{Name: "Name"}, {Name: "Status"}, {Name: "Node"}}}
	for _, p := range pods {
		t.Rows = append(t.Rows, metav1.TableRow{Cells: []any{p.name, p.status, p.node}})
	}
	return t
}

func (s *server) list(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pods, query := s.pods, r.URL.Query()
	if node, ok := strings.CutPrefix(query.Get("fieldSelector"), "spec.nodeName="); ok {
		pods = slices.DeleteFunc(slices.Clone(pods), func(p pod) bool { return p.node != node })
	}
	from, _ := strconv.Atoi(query.Get("continue"))
	pods, next := pods[from:], ""
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && limit < len(pods) {
		pods, next = pods[:limit], strconv.Itoa(from+limit)
	}
	page := table(pods...)
	page.Continue, s.largest = next, max(s.largest, len(pods))
	reply(w, http.StatusOK, page)
}

func (s *server) get(w http.ResponseWriter, r *http.Request) {
	reply(w, http.StatusOK, table(pod{node: s.homes[r.PathValue("namespace")+"/"+r.PathValue("name")]}))
}

func (s *server) secret(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token == "" {
		fail(w, apierrors.NewNotFound(corev1.Resource("secrets"), install.TokenSecret))
		return
	}
	reply(w, http.StatusOK, corev1.Secret{Data: map[string][]byte{install.TokenKey: []byte(s.token)}})
}

func (s *server) forward(w http.ResponseWriter, r *http.Request) {
	name, address, exists := r.PathValue("name"), "", false
	s.change(func() {
		address, exists = s.listening[name], slices.ContainsFunc(s.pods, func(p pod) bool { return p.name == name })
	})
	if !exists {
		fail(w, apierrors.NewNotFound(corev1.Resource("pods"), name))
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	s.change(func() { s.forwards[name]++ })
	defer s.change(func() { s.forwards[name]-- })
	streams := make(chan httpstream.Stream, 2)
	session := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			streams <- stream
		}()
		return nil
	})
	if session == nil {
		return
	}
	defer session.Close()
	byType := map[string]httpstream.Stream{}
	for len(byType) < 2 {
		select {
		case stream := <-streams:
			byType[stream.Headers().Get(corev1.StreamType)] = stream
		case <-session.CloseChan():
			return
		}
	}
	if err := relay(byType[corev1.StreamTypeData], address); err != nil {
		fmt.Fprint(byType[corev1.StreamTypeError], err)
	}
	// As the kubelet does, it leaves the end of the session to the client.
	for _, stream := range byType {
		stream.Close()
	}
	<-session.CloseChan()
}

func relay(data io.ReadWriter, address string) error {
	if address == "" {
		return errors.New("connect: connection refused")
	}
	agent, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	go func() {
		defer agent.Close()
		_, _ = io.Copy(agent, data)
	}()
	_, _ = io.Copy(data, agent)
	return nil
}
