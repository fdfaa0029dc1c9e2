package source

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

type cluster struct {
	client *kube.Client
	server string
	node   string
	log    *slog.Logger
}

// NewCluster returns a Source that follows a Kubernetes API server for the agent
// of one node. It needs only to list and watch, and keeps nothing of an object
// but what it sends.
func NewCluster(config *rest.Config, node string, log *slog.Logger) (Source, error) {
	if node == "" {
		return nil, errors.New("follow the cluster: the node has no name")
	}
	config = rest.CopyConfig(config)
	// Each kind asks for one page at a time, and the default limit would spread
	// a large list over minutes.
	config.QPS = -1
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &cluster{client: client, server: config.Host, node: node, log: log}, nil
}

// kind is how one kind of object is fetched and read.
type kind struct {
	name     policy.Kind
	resource kube.Resource
	// older holds earlier versions of the resource, for a server that lacks that one.
	older []kube.Resource
	// read may change its argument. It reports false for another kind's object.
	read func(runtime.Object) (*record, bool)
}

func newKind[T runtime.Object](name policy.Kind, resource kube.Resource, read func(T) *record, older ...kube.Resource) kind {
	return kind{name, resource, older, func(object runtime.Object) (*record, bool) {
		typed, ok := object.(T)
		if !ok {
			return nil, false
		}
		return read(typed), true
	}}
}

func (c *cluster) kinds() []kind {
	return []kind{
		newKind(policy.KindVpc, kube.Vpcs, readVpc),
		newKind(policy.KindSubnet, kube.Subnets, readSubnet),
		newKind(policy.KindNetworkACL, kube.NetworkACLs, readACL),
		newKind(policy.KindSecurityGroup, kube.SecurityGroups, readGroup),
		newKind(policy.KindNATGateway, kube.NATGateways, readGateway),
		newKind(policy.KindRouteTable, kube.RouteTables, readRouteTable),
		newKind(policy.KindNamespace, kube.Namespaces, readNamespace),
		newKind(policy.KindNode, kube.Nodes, readNode),
		newKind(policy.KindPod, kube.Pods, podReader(c.node).read),
		newKind(policy.KindNetworkPolicy, kube.NetworkPolicies, readNetworkPolicy),
		newKind(policy.KindClusterNetworkPolicy, kube.ClusterNetworkPolicies, clusterPolicyReader(convert.ClusterNetworkPolicy), kube.AlphaClusterNetworkPolicies),
		newKind(policy.KindAdminNetworkPolicy, kube.AdminNetworkPolicies, clusterPolicyReader(convert.AdminNetworkPolicy)),
		newKind(policy.KindBaselineAdminNetworkPolicy, kube.BaselineAdminNetworkPolicies, clusterPolicyReader(convert.BaselineAdminNetworkPolicy)),
		newKind(policy.KindAccessControlPolicy, kube.AccessControlPolicies, readAccessPolicy),
		newKind(policy.KindExternalWorkload, kube.ExternalWorkloads, readExternalWorkload),
		newKind(policy.KindRemoteCluster, kube.RemoteClusters, readRemoteCluster),
		newKind(policy.KindRemotePodSlice, kube.RemotePodSlices, readPodSlice),
		newKind(policy.KindService, kube.Services, readService),
		newKind(policy.KindEndpointSlice, kube.EndpointSlices, readSlice),
	}
}

// Follow implements Source. It never calls send twice at once, and send must not block.
func (c *cluster) Follow(ctx context.Context, send func(Update)) error {
	ctx = logr.NewContextWithSlogLogger(ctx, c.log)
	kinds := c.kinds()
	objects := newMirror(len(kinds), send)
	var feeds sync.WaitGroup
	for _, k := range kinds {
		feeds.Go(func() { (&feed{cluster: c, kind: k, mirror: objects}).run(ctx) })
	}
	feeds.Wait()
	return nil
}
