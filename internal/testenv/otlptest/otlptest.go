// Package otlptest receives OTLP/HTTP logs on loopback, as an OpenTelemetry collector does.
package otlptest

import (
	"compress/gzip"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	"google.golang.org/protobuf/proto"
)

const protobufType = "application/x-protobuf"

// Receiver keeps the requests that it accepts. One that it cannot decode fails the test.
type Receiver struct {
	*httptest.Server

	t        testing.TB
	mu       sync.Mutex
	status   int
	answer   proto.Message
	header   http.Header
	requests []*collectorpb.ExportLogsServiceRequest
}

// Start returns a Receiver that runs until the test ends.
func Start(t testing.TB) *Receiver { return start(t, (*httptest.Server).Start) }

// StartTLS is Start with a certificate that signs itself.
func StartTLS(t testing.TB) *Receiver { return start(t, (*httptest.Server).StartTLS) }

func start(t testing.TB, listen func(*httptest.Server)) *Receiver {
	r := &Receiver{t: t, status: http.StatusOK}
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(r.serve))
	r.Config.ErrorLog = log.New(io.Discard, "", 0) // Tests make handshakes fail.
	listen(r.Server)
	t.Cleanup(r.Close)
	return r
}

func (r *Receiver) serve(w http.ResponseWriter, req *http.Request) {
	unzipped, err := gzip.NewReader(req.Body)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(unzipped)
	}
	request := new(collectorpb.ExportLogsServiceRequest)
	if err != nil || proto.Unmarshal(body, request) != nil || req.Method+req.URL.Path != "POST/v1/logs" ||
		req.Header.Get("Content-Type") != protobufType || req.Header.Get("Content-Encoding") != "gzip" {
		r.t.Errorf("%s %s with %v is no export of logs: %v", req.Method, req.URL, req.Header, err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.header = req.Header; r.status == http.StatusOK {
		r.requests = append(r.requests, request)
	}
	answer, err := proto.Marshal(r.answer)
	if err != nil {
		r.t.Error(err)
	}
	w.Header().Set("Content-Type", protobufType)
	w.Header().Set("Location", "/elsewhere")
	w.WriteHeader(r.status)
	_, _ = w.Write(answer) // The client sees any failure.
}

// Answer sets the status and body of the answers from now on. Only 200 accepts a request.
func (r *Receiver) Answer(status int, body proto.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status, r.answer = status, body
}

// Header returns that of the latest request, or nil.
func (r *Receiver) Header() http.Header {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.header
}

// Requests returns those that were accepted.
func (r *Receiver) Requests() []*collectorpb.ExportLogsServiceRequest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Lines returns the body of each accepted record, as a line.
func (r *Receiver) Lines() string {
	var lines strings.Builder
	for _, request := range r.Requests() {
		for _, resource := range request.GetResourceLogs() {
			for _, scope := range resource.GetScopeLogs() {
				for _, record := range scope.GetLogRecords() {
					lines.WriteString(record.GetBody().GetStringValue() + "\n")
				}
			}
		}
	}
	return lines.String()
}
