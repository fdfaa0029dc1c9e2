//go:build linux

package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
)

// successorTimeout leaves time to remove the hooks within the Pod's grace period.
const successorTimeout = 3 * time.Second

// checkObservable refuses to take over from an enforcing agent that Pods depend on.
func checkObservable(cfg Config) error {
	earlier, err := epoch.PinnedConfig(cfg.PinDir)
	switch {
	case err != nil && !errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("cannot tell whether this node enforces: %w", err)
	case earlier.TunnelPort == 0 || earlier.Observe != 0:
		return nil
	case cfg.DaemonSet != "":
		return errors.New("cannot observe a node that enforces: its juneau-cni starts no Pod without the enforcing agent. " +
			"Go back with 'kubectl apply -k deploy' and use audit mode, or apply deploy/uninstall first")
	case earlier.TunnelIfindex != 0:
		return errors.New("cannot observe a node that carries an overlay Vpc, whose packets only the enforcing programs forward: " +
			"use --audit, or run 'juneau-node uninstall' first")
	}
	return nil
}

// stopObserving removes the hooks and their maps, unless an enforcing agent is
// about to adopt them with the flows that they know.
func stopObserving(ctx context.Context, cfg Config) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), successorTimeout)
	defer cancel()
	switch enforces, err := daemonSetEnforces(ctx, cfg); {
	case enforces:
		cfg.Log.Info("leaving the hooks and their flows to the enforcing agent")
		return nil
	case err != nil && !apierrors.IsNotFound(err):
		cfg.Log.Warn("cannot tell whether an enforcing agent follows", "daemonset", cfg.DaemonSet, "error", err)
	}
	cfg.Log.Info("removing the hooks and their maps")
	return removePins(cfg.PinDir)
}

// daemonSetEnforces reports whether the agent's DaemonSet now runs it without --observe.
func daemonSetEnforces(ctx context.Context, cfg Config) (bool, error) {
	config, err := kube.Config(cfg.Kubeconfig)
	if err != nil {
		return false, err
	}
	client, err := kube.NewClient(config)
	if err != nil {
		return false, err
	}
	// As JSON, which keeps the apps group out of the build.
	body, err := client.For(kube.Pods).Get().AbsPath("/apis/apps/v1/namespaces", install.Namespace, "daemonsets", cfg.DaemonSet).
		SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return false, err
	}
	var set struct {
		Metadata struct{ DeletionTimestamp string }
		Spec     struct{ Template corev1.PodTemplateSpec }
	}
	if err := json.Unmarshal(body, &set); err != nil {
		return false, fmt.Errorf("decode the DaemonSet: %w", err)
	}
	return set.Metadata.DeletionTimestamp == "" && slices.ContainsFunc(set.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
		words := slices.Concat(c.Command, c.Args)
		return slices.Contains(words, "run") && !slices.Contains(words, "--observe") && !slices.Contains(words, "--observe=true")
	}), nil
}
