// Package kube reaches the Kubernetes API server. It stands in for client-go's
// clientset, which would bring every API group into the build.
package kube

import (
	"errors"
	"fmt"
	"log/slog"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// Config reads a kubeconfig file or, given no path, the credentials of the Pod
// that the program runs in.
func Config(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, errors.New("find the API server: this is not a Pod of a cluster: give --kubeconfig")
		}
		if err != nil {
			return nil, fmt.Errorf("read the Pod's service account: %w", err)
		}
		return config, nil
	}
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
	raw, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("read kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*raw, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("read kubeconfig %s: it has no current context that names a server", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("read kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// RouteLogs sends what client-go logs to log. It acts on the whole process, so
// call it once, before any client exists.
func RouteLogs(log *slog.Logger) { klog.SetSlogLogger(log) }
