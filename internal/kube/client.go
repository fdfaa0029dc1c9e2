// Package kube reaches the Kubernetes API server. It stands in for client-go's
// clientset, which would bring every API group into the build.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install/version"
)

// Client reads and writes typed objects over one connection: in protobuf, or in
// JSON for custom resources. Cluster-wide policies come unstructured, so that a field
// of a newer CRD is not lost unseen. It is safe for concurrent use.
type Client struct {
	groups map[schema.GroupVersion]*rest.RESTClient
}

// NewClient does not contact the server.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(coordinationv1.AddToScheme, corev1.AddToScheme, discoveryv1.AddToScheme, networkingv1.AddToScheme, v1alpha1.AddToScheme, AddClusterPolicies)
	if err := types.AddToScheme(scheme); err != nil {
		return nil, fmt.Errorf("register the API's types: %w", err)
	}
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, "juneau/"+version.String())
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", config.Host, err)
	}
	c := &Client{groups: map[schema.GroupVersion]*rest.RESTClient{}}
	for _, group := range []schema.GroupVersion{
		coordinationv1.SchemeGroupVersion, corev1.SchemeGroupVersion, discoveryv1.SchemeGroupVersion, networkingv1.SchemeGroupVersion,
		Vpcs.groupVersion(), ClusterNetworkPolicies.groupVersion(), AlphaClusterNetworkPolicies.groupVersion(), AdminNetworkPolicies.groupVersion(),
	} {
		config.GroupVersion, config.APIPath = &group, "/apis"
		config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
		switch group.Group {
		case corev1.GroupName:
			config.APIPath = "/api"
		case v1alpha1.Group, policyGroup:
			config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
		}
		if c.groups[group], err = rest.RESTClientForConfigAndClient(config, transport); err != nil {
			return nil, fmt.Errorf("set up the client of %s: %w", group, err)
		}
	}
	return c, nil
}

// For returns the REST client of a resource's group. Its requests still need
// Resource(r.Name).
func (c *Client) For(r Resource) *rest.RESTClient { return c.groups[r.groupVersion()] }

// List returns a typed list, such as a *corev1.PodList. An empty namespace means all.
func (c *Client) List(ctx context.Context, r Resource, namespace string, options metav1.ListOptions) (runtime.Object, error) {
	return c.collection(r, namespace, options).Do(ctx).Get()
}

// Watch is to changes what List is to objects.
func (c *Client) Watch(ctx context.Context, r Resource, namespace string, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return c.collection(r, namespace, options).Watch(ctx)
}

// ErrNoAnswer says of a server that a request to it timed out.
var ErrNoAnswer = errors.New("it does not answer")

// Unanswered reports whether w is the closed watch that Watch returns, with no
// error, when the connection timed out or ended before the server's answer.
func Unanswered(w watch.Interface) bool {
	return reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch())
}

func (c *Client) collection(r Resource, namespace string, options metav1.ListOptions) *rest.Request {
	return c.For(r).Get().NamespaceIfScoped(namespace, namespace != "").Resource(r.Name).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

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
