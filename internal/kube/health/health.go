// Package health answers the kubelet's probes, and Prometheus.
package health

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// Serve answers /healthz, which always passes, and /readyz, which fails with
// the error of ready, and /metrics unless metrics is nil, until ctx ends.
// Without an address it returns at once.
func Serve(ctx context.Context, address string, ready func() error, metrics http.Handler) error {
	if address == "" {
		return nil
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	if metrics != nil {
		mux.Handle("GET /metrics", metrics)
	}
	srv := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { srv.Close() })()
	if err := srv.ListenAndServe(); ctx.Err() == nil {
		return fmt.Errorf("serve health probes: %w", err)
	}
	return nil
}
