//go:build linux

package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/lab"
)

const (
	rulesFile = deploy + "/monitoring/rules.yaml"
	// Both are on the loopback of a node.
	agentHTTP, prometheusHTTP = "127.0.0.1:9480", "127.0.0.1:9090"
)

func TestPrometheusScrapesTheAgent(t *testing.T) {
	share(t)
	node, err := cluster.HostNetwork(n1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { node.Close() })
	startPrometheus(t, node)

	ns := newNamespace(t, "metrics")
	client, server := &pod{name: "client", node: n1}, &pod{name: "server", node: n1}
	start(t, ns, client, server)
	applyAs(t, ns, denyAll)
	eventually(t, func() error { return dropped(client, server.web()) })

	queries := []string{
		`up == 1`,
		`juneau_verdicts_total{hook="pod_egress", reason="netpol_drop", verdict="drop"} > 0`,
		`juneau_packets_total{hook="pod_egress"} > 0`,
		`juneau_map_entries{map="ifindex_subnet"} >= 2`,
		`juneau_epoch > 0`,
		`juneau_enforcement_delay_seconds_count > 0`,
	}
	// A rule on a metric that no agent has would never fire.
	queries = append(queries, regexp.MustCompile(`juneau_\w+`).FindAllString(string(readFile(t, rulesFile)), -1)...)
	// These take --history-url or a RemoteCluster, so the tests of those look for them.
	queries = slices.DeleteFunc(queries, func(query string) bool {
		return query == "juneau_history_send_lag_seconds" || query == "juneau_remote_cluster_age_seconds"
	})
	for _, query := range queries {
		eventually(t, func() error { return hasResult(t.Context(), node, query) })
	}

	page, err := fetch(t.Context(), node, "http://"+agentHTTP+"/metrics")
	if err != nil {
		t.Fatal(err)
	}
	if bytes.Contains(page, []byte(ns)) {
		t.Errorf("the metrics name the namespace %s:\n%s", ns, page)
	}
	promtool(t, page, "check", "metrics")
}

func TestAlertsFireOnlyWhenTheyShould(t *testing.T) {
	share(t)
	promtool(t, nil, "check", "rules", rulesFile)
	promtool(t, nil, "test", "rules", "testdata/alerts.yaml")
}

func TestTheOperatorGetsTheSameRules(t *testing.T) {
	var (
		plain    map[string]json.RawMessage
		resource struct{ Spec map[string]json.RawMessage }
	)
	if err := yaml.Unmarshal(readFile(t, rulesFile), &plain); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal(readFile(t, deploy+"/monitoring/operator/prometheusrule.yaml"), &resource); err != nil {
		t.Fatal(err)
	}
	if len(plain) == 0 || !reflect.DeepEqual(plain, resource.Spec) {
		t.Error("the spec of prometheusrule.yaml differs from rules.yaml")
	}
}

func TestTheMonitoringComponentOpensThePort(t *testing.T) {
	share(t)
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(deploy)); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "kustomization.yaml")
	if err := os.WriteFile(path, bytes.Replace(readFile(t, path), []byte("# - monitoring"), []byte("- monitoring"), 1), 0o600); err != nil {
		t.Fatal(err)
	}
	applied := kubectl(t, "apply", "--dry-run=server", "-k", dir, "-o", "yaml")
	for _, want := range []string{"- --http-listen=:9480", "name: metrics", `prometheus.io/port: "9480"`} {
		if !strings.Contains(applied, want) {
			t.Errorf("the DaemonSet lacks %q", want)
		}
	}
}

func startPrometheus(t *testing.T, node *lab.Namespace) {
	t.Helper()
	dir := t.TempDir()
	rules, err := filepath.Abs(rulesFile)
	if err != nil {
		t.Fatal(err)
	}
	config := fmt.Sprintf(`
global: {scrape_interval: 2s}
rule_files: [%q]
scrape_configs: [{job_name: juneau, static_configs: [{targets: [%q]}]}]
`, rules, agentHTTP)
	if err := os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address="+prometheusHTTP)
	cmd.Dir, cmd.Stderr = dir, &log
	if err := node.Do(cmd.Start); err != nil {
		t.Fatalf("%v: apt-get install prometheus", err)
	}
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() {
			t.Logf("prometheus: %v\n%s", err, &log)
		}
	})
}

func hasResult(ctx context.Context, node *lab.Namespace, query string) error {
	body, err := fetch(ctx, node, "http://"+prometheusHTTP+"/api/v1/query?query="+url.QueryEscape(query))
	if err != nil {
		return err
	}
	var answer struct {
		Data struct{ Result []json.RawMessage }
	}
	if err := json.Unmarshal(body, &answer); err != nil || len(answer.Data.Result) == 0 {
		return fmt.Errorf("no result for %s: %s", query, body)
	}
	return nil
}

func fetch(ctx context.Context, node *lab.Namespace, address string) ([]byte, error) {
	dial := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = node.Do(func() error {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func promtool(t *testing.T, stdin []byte, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = bytes.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}
