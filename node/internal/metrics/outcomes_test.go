//go:build linux

package metrics

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/juneau-top/juneau-top/bpf"
)

func TestOutcomesAreExportedByRoleWithCumulativeHandshakes(t *testing.T) {
	totals := bpf.OutcomeTotals{
		Client:      bpf.OutcomeCounts{Connected: 6, Refused: 7, Unanswered: 8, Reset: 9, Late: 2},
		Server:      bpf.OutcomeCounts{Connected: 11},
		HandshakeUs: 20_000_000,
	}
	totals.Handshakes[0], totals.Handshakes[1], totals.Handshakes[len(totals.Handshakes)-1] = 3, 2, 1
	expectSeries(t, newOutcomes(func() (bpf.OutcomeTotals, error) { return totals, nil }),
		`juneau_connections_total{outcome="connected",role="client"} 6`,
		`juneau_connections_total{outcome="refused",role="client"} 7`,
		`juneau_connections_total{outcome="unanswered",role="client"} 8`,
		`juneau_connections_total{outcome="reset",role="client"} 9`,
		`juneau_connections_total{outcome="connected",role="server"} 11`,
		`juneau_connections_total{outcome="refused",role="server"} 0`,
		`juneau_connections_late_total{role="client"} 2`,
		`juneau_handshake_seconds_bucket{le="0.000125"} 3`,
		`juneau_handshake_seconds_bucket{le="0.0005"} 5`,
		`juneau_handshake_seconds_bucket{le="8.192"} 5`,
		`juneau_handshake_seconds_bucket{le="+Inf"} 6`,
		`juneau_handshake_seconds_sum 20`,
	)
}

func expectSeries(t *testing.T, collector prometheus.Collector, lines ...string) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	for _, want := range lines {
		if !slices.Contains(strings.Split(scrape.Body.String(), "\n"), want) {
			t.Fatalf("the scrape lacks %s:\n%s", want, scrape.Body)
		}
	}
}
