//go:build linux

package node

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestObserverLeavesItsHooksOnlyToAnEnforcingDaemonSet(t *testing.T) {
	for manifest, want := range map[string]bool{"enforce/agent.yaml": true, "observe/agent.yaml": false, "uninstall/cleaner.yaml": false, "": false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if manifest == "" || r.URL.Path != "/apis/apps/v1/namespaces/juneau-system/daemonsets/juneau-node" {
				http.NotFound(w, r)
				return
			}
			body, err := os.ReadFile("../deploy/" + manifest)
			if err == nil {
				body, err = yaml.YAMLToJSON(body)
			}
			if err != nil {
				t.Error(err)
			}
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, "%s", body)
		}))
		cfg := Config{DaemonSet: "juneau-node", Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
		kubeconfig := fmt.Appendf(nil, "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}], kind: Config, apiVersion: v1}", server.URL)
		kubeconfig, err := yaml.YAMLToJSON(kubeconfig)
		if err == nil {
			err = os.WriteFile(cfg.Kubeconfig, kubeconfig, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		if got, err := daemonSetEnforces(t.Context(), cfg); got != want || (err != nil) != (manifest == "") {
			t.Errorf("%q enforces: %t, %v", manifest, got, err)
		}
		server.Close()
	}
}
