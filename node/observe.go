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
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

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

// successor is what the DaemonSet runs after this agent.
type successor int

const (
	// unknownSuccessor is for a DaemonSet that cannot be read.
	unknownSuccessor successor = iota
	noSuccessor
	observingSuccessor
	enforcingSuccessor
)

// observe follows the installation, and returns the function that cleans up when the agent stops.
// That removes the hooks and their maps, unless an enforcing agent is about to adopt them with the
// flows that they know. It removes the history only once it is sure that no agent follows.
func observe(ctx context.Context, cfg Config) (stop func() error, err error) {
	config, err := kube.Config(cfg.Kubeconfig)
	if err != nil {
		return nil, err
	}
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	watching, cancel := context.WithCancel(context.WithoutCancel(ctx))
	namespaceDeleted := watchNamespace(watching, client)
	return func() error {
		defer cancel()
		ctx, cancel := context.WithTimeout(watching, successorTimeout)
		defer cancel()
		next, err := successorOf(ctx, client, cfg.DaemonSet)
		switch {
		case namespaceDeleted() || next == noSuccessor:
			cfg.Log.Info("removing the hooks, their maps and the history")
			return errors.Join(removePins(cfg.PinDir), RemoveHistory(cfg.History.Dir))
		case next == enforcingSuccessor:
			cfg.Log.Info("leaving the hooks and their flows to the enforcing agent")
			return nil
		case err != nil:
			cfg.Log.Warn("cannot tell whether another agent follows", "daemonset", cfg.DaemonSet, "error", err)
		}
		cfg.Log.Info("removing the hooks and their maps")
		return removePins(cfg.PinDir)
	}, nil
}

// watchNamespace returns a function that reports whether the installation's Namespace is being deleted.
// kubectl delete -k takes that first, and then the agent's rights before its DaemonSet. So an agent
// that stops can no longer ask, but a watch that is open has told it.
func watchNamespace(ctx context.Context, client *kube.Client) (deleted func() bool) {
	known, feed := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.For(kube.Namespaces), kube.Namespaces.Name, "", fields.OneTermEqualSelector("metadata.name", install.Namespace)),
		ObjectType:    &corev1.Namespace{},
		Handler:       cache.ResourceEventHandlerFuncs{},
	})
	go feed.RunWithContext(ctx)
	return func() bool {
		object, _, _ := known.GetByKey(install.Namespace) // A store in memory cannot fail.
		namespace, ok := object.(*corev1.Namespace)
		return ok && namespace.DeletionTimestamp != nil
	}
}

// successorOf reads the agent's DaemonSet.
func successorOf(ctx context.Context, client *kube.Client, daemonSet string) (successor, error) {
	// As JSON, which keeps the apps group out of the build.
	body, err := client.For(kube.Pods).Get().AbsPath("/apis/apps/v1/namespaces", install.Namespace, "daemonsets", daemonSet).
		SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return noSuccessor, nil
	}
	if err != nil {
		return unknownSuccessor, err
	}
	var set struct {
		Metadata struct{ DeletionTimestamp string }
		Spec     struct{ Template corev1.PodTemplateSpec }
	}
	if err := json.Unmarshal(body, &set); err != nil {
		return unknownSuccessor, fmt.Errorf("decode the DaemonSet: %w", err)
	}
	for _, c := range set.Spec.Template.Spec.Containers {
		switch words := slices.Concat(c.Command, c.Args); {
		case set.Metadata.DeletionTimestamp != "" || !slices.Contains(words, "run"):
		case slices.Contains(words, "--observe") || slices.Contains(words, "--observe=true"):
			return observingSuccessor, nil
		default:
			return enforcingSuccessor, nil
		}
	}
	return noSuccessor, nil
}
