//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/node/internal/store"
)

// installation is an API server with the agent's Namespace, and a DaemonSet: a manifest of deploy/, or else a status.
type installation struct {
	manifest    string
	status      int
	terminating bool
}

func (i installation) serve(t *testing.T) (url string) {
	daemonSet, err := os.ReadFile("../deploy/" + i.manifest)
	if i.manifest != "" {
		if err == nil {
			daemonSet, err = yaml.YAMLToJSON(daemonSet)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	deleted := "null"
	if i.terminating {
		deleted = `"2026-01-02T03:04:05Z"`
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/api/v1/namespaces" && !r.URL.Query().Has("watch"):
			fmt.Fprintf(w, `{"kind": "NamespaceList", "apiVersion": "v1", "items": [{"metadata": {"name": "juneau-system", "deletionTimestamp": %s}}]}`, deleted)
		case r.URL.Path != "/apis/apps/v1/namespaces/juneau-system/daemonsets/juneau-node":
			http.NotFound(w, r)
		case i.manifest == "":
			w.WriteHeader(i.status)
		default:
			fmt.Fprintf(w, "%s", daemonSet)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestObserverLeavesItsHooksOnlyToAnEnforcerAndItsHistoryToAnyAgent(t *testing.T) {
	type left struct{ hooks, history bool }
	for i, want := range map[installation]left{
		{manifest: "enforce/agent.yaml"}:        {hooks: true, history: true},
		{manifest: "observe/agent.yaml"}:        {history: true},
		{manifest: "uninstall/cleaner.yaml"}:    {},
		{status: http.StatusNotFound}:           {},
		{status: http.StatusUnauthorized}:       {history: true},
		{status: http.StatusServiceUnavailable}: {history: true},
	} {
		cfg := Config{DaemonSet: "juneau-node", Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), PinDir: t.TempDir(), History: History{Dir: t.TempDir()}, Log: slog.New(slog.DiscardHandler)}
		kubeconfig := fmt.Appendf(nil, "kind: Config\napiVersion: v1\ncurrent-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", i.serve(t))
		history := store.New(store.Config{Dir: cfg.History.Dir, MaxSize: 8 << 20, Log: cfg.Log})
		if err := errors.Join(os.WriteFile(cfg.Kubeconfig, kubeconfig, 0o600), history.Write(t.Context(), store.Batch{}), history.Close()); err != nil {
			t.Fatal(err)
		}
		stop, err := observe(t.Context(), cfg)
		if err == nil {
			err = stop()
		}
		_, hooksErr := os.Stat(cfg.PinDir)
		_, historyErr := os.Stat(cfg.History.Dir)
		if got := (left{hooksErr == nil, historyErr == nil}); got != want || err != nil {
			t.Errorf("under %+v the observer left %+v, want %+v: %v", i, got, want, err)
		}
	}
}

func TestObserverSeesItsNamespaceBeingDeleted(t *testing.T) {
	client, err := kube.NewClient(&rest.Config{Host: installation{terminating: true}.serve(t)})
	if err != nil {
		t.Fatal(err)
	}
	deleted := watchNamespace(t.Context(), client)
	if err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return deleted(), nil }); err != nil {
		t.Error(err)
	}
}
