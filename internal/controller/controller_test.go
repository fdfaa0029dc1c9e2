package controller

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
)

type term struct{ ended error }

func (*term) Holder() string                  { return "holder" }
func (t *term) Confirm(context.Context) error { return t.ended }

func TestAllocationIsWrittenUntilItLandsAndOnlyByTheLeader(t *testing.T) {
	var requests, status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(int(status.Load()))
	}))
	defer server.Close()
	c, err := New(&rest.Config{Host: server.URL}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	s := newStore()
	w, p := &writer{Controller: c}, newPlanner("holder", s.view())
	s.create(vpc("red", 0))

	for _, step := range []struct {
		name             string
		ended            error
		status, requests int32
		fails            bool
	}{
		{"deposed", errors.New("deposed"), http.StatusOK, 0, true},
		{"server fails", nil, http.StatusInternalServerError, 1, true},
		{"retry", nil, http.StatusOK, 1, false},
		{"view lags", nil, http.StatusOK, 0, false},
		{"view still lags", nil, http.StatusOK, 0, false},
	} {
		w.term = &term{step.ended}
		status.Store(step.status)
		err := w.apply(t.Context(), p.plan(s.view()))
		if got := requests.Swap(0); got != step.requests || (err != nil) != step.fails {
			t.Errorf("%s: %d requests and error %v, want %d and failure %t", step.name, got, err, step.requests, step.fails)
		}
	}
}
