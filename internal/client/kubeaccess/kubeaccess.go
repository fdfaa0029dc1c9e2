// Package kubeaccess reaches the agents of a Kubernetes cluster through its API
// server: it finds their Pods, reads their token, and forwards a port to each.
package kubeaccess

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/install"
)

// requestTimeout holds where the configuration sets none.
const requestTimeout = 30 * time.Second

// api is one cluster's API server. It is safe for concurrent use.
type api struct {
	config *rest.Config
	core   *rest.RESTClient
}

// Connect returns the cluster of every node that has an agent's Pod. It contacts
// no agent.
func Connect(ctx context.Context, name string, config *rest.Config) (*client.Cluster, error) {
	a, err := newAPI(config)
	if err != nil {
		return nil, err
	}
	pods, err := a.agents(ctx)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("juneau is not installed: no node has a Pod labelled %s in namespace %s: install it with 'kubectl apply -k deploy'",
			install.AgentSelector, install.Namespace)
	}
	token, err := a.token(ctx)
	if err != nil {
		return nil, err
	}
	routes := make([]client.Route, 0, len(pods))
	for node, pod := range pods {
		routes = append(routes, client.TunnelRoute(node, &tunnel{api: a, pod: pod, token: token}))
	}
	cluster, err := client.Connect(ctx, name, routes)
	if err != nil {
		return nil, err
	}
	return cluster.WithLocator(a.locate), nil
}

func newAPI(config *rest.Config) (*api, error) {
	version, scheme := schema.GroupVersion{Version: "v1"}, runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, version)
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &version
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	config.WarningHandler = rest.NoWarnings{}
	// The default of 5 a second would hold up the pages of a large cluster.
	config.QPS, config.Burst = 50, 100
	core, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the API server's client: %w", err)
	}
	return &api{config: config, core: core}, nil
}

// fetch decodes only the fields that T has.
func fetch[T any](ctx context.Context, request *rest.Request) (reply T, err error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return reply, err
	}
	body, _ := result.Raw() // Its error is the one above.
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("the answer is not from Kubernetes: %w", err)
	}
	return reply, nil
}

func (a *api) token(ctx context.Context) (string, error) {
	secret, err := fetch[struct {
		Data map[string][]byte `json:"data"`
	}](ctx, a.core.Get().Namespace(install.Namespace).Resource("secrets").Name(install.TokenSecret))
	if err != nil {
		return "", a.explain(err, getToken)
	}
	token := strings.TrimSpace(string(secret.Data[install.TokenKey]))
	if token == "" {
		return "", fmt.Errorf("the Secret %s/%s has nothing under the key %q", install.Namespace, install.TokenSecret, install.TokenKey)
	}
	return token, nil
}

// locate is a client.Locator. It needs to get Pods, which the viewer role does not grant.
func (a *api) locate(ctx context.Context, pod string) string {
	namespace, name, _ := strings.Cut(pod, "/")
	found, _, err := readPods(ctx, a.core.Get().Namespace(namespace).Resource("pods").Name(name))
	if err != nil || len(found) == 0 {
		return ""
	}
	return found[0].node
}
