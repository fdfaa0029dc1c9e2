// Package kubeaccess reaches the agents of a Kubernetes cluster through its API
// server: it finds their Pods, reads their token, and forwards a port to each.
package kubeaccess

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	routes, err := a.routes(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := client.Connect(ctx, name, routes)
	if err != nil {
		return nil, err
	}
	// The viewer role may list Pods but not watch them. A longer list is asked for less often.
	interval := 3*time.Second + time.Duration(len(routes))*10*time.Millisecond
	return cluster.WithLocator(a.locate).WithEveryAgent().WithDiscovery(interval, a.routes), nil
}

// routes returns the way to each node that has an agent's Pod.
func (a *api) routes(ctx context.Context) ([]client.Route, error) {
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
		route := client.TunnelRoute(node, &tunnel{api: a, pod: pod, token: token})
		route.PayloadToken = a.payloadToken
		routes = append(routes, route)
	}
	return routes, nil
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
	return a.readToken(ctx, install.TokenSecret, getToken)
}

func (a *api) payloadToken(ctx context.Context) (string, error) {
	return a.readToken(ctx, install.PayloadSecret, getPayloadToken)
}

func (a *api) readToken(ctx context.Context, name string, needs permission) (string, error) {
	secret, err := fetch[struct {
		Data map[string][]byte `json:"data"`
	}](ctx, a.core.Get().Namespace(install.Namespace).Resource("secrets").Name(name))
	if err != nil {
		return "", a.explain(err, needs)
	}
	token := strings.TrimSpace(string(secret.Data[install.TokenKey]))
	if token == "" {
		return "", fmt.Errorf("the Secret %s/%s has nothing under the key %q", install.Namespace, name, install.TokenKey)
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

// permission is a verb and a resource that one of the installed Roles grants.
type permission string

const (
	listPods    permission = "list pods"
	getToken    permission = "get secrets/" + install.TokenSecret
	forwardPort permission = "get and create pods/portforward"

	getPayloadToken permission = "get secrets/" + install.PayloadSecret
)

func (p permission) role() string {
	if p == getPayloadToken {
		return install.PayloadRole
	}
	return install.ViewerRole
}

// deniedUser finds the user in what RBAC says of a request that it denies.
var deniedUser = regexp.MustCompile(`User "([^"]+)" cannot (get|list|create) `)

// explain puts the failure of a request that needs a permission in an operator's words.
func (a *api) explain(err error, needs permission) error {
	transport, unreachable := errors.AsType[*url.Error](err)
	switch {
	case apierrors.IsForbidden(err):
		return client.Refusal(forbidden(err, needs))
	case apierrors.IsUnauthorized(err):
		// This is not a client.Refusal: a credential plugin gets a new token for the next try.
		return fmt.Errorf("the API server at %s does not accept your credentials: log in again", a.config.Host)
	case apierrors.IsNotFound(err) && needs == getToken:
		return fmt.Errorf("the Secret %s/%s is missing: juneau's controller creates it, so see why that does not run: kubectl -n %[1]s get pods",
			install.Namespace, install.TokenSecret)
	case apierrors.IsNotFound(err) && needs == getPayloadToken:
		return client.Refusal(fmt.Errorf("payloads need the Secret %s/%s, which is missing: create it with a random value under the key %q, and run the agents with --capture-payloads",
			install.Namespace, install.PayloadSecret, install.TokenKey))
	case errors.Is(err, context.DeadlineExceeded), unreachable && transport.Timeout():
		return fmt.Errorf("the API server at %s did not answer in time", a.config.Host)
	case unreachable:
		return fmt.Errorf("reach the API server at %s: %w", a.config.Host, transport.Err)
	case needs == forwardPort:
		return fmt.Errorf("forward a port: %w", err)
	}
	return fmt.Errorf("%s in namespace %s: %w", needs, install.Namespace, err)
}

func forbidden(err error, needs permission) error {
	denied := deniedUser.FindStringSubmatch(err.Error())
	if denied == nil {
		// Such as impersonation or an admission policy, which binding the role would not fix.
		return fmt.Errorf("forbidden to %s in namespace %s, which the Role %s grants: %w", needs, install.Namespace, needs.role(), err)
	}
	return fmt.Errorf("%s may not %s in namespace %s: the Role %s grants that: kubectl -n %[3]s create rolebinding NAME --role %[4]s --user %[1]s",
		denied[1], needs, install.Namespace, needs.role())
}
