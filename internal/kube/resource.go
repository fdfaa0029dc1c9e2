package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// policyGroup is the API group of Kubernetes' cluster-wide network policies.
const policyGroup = "policy.networking.k8s.io"

// Resource is a collection of objects on the API server.
type Resource struct {
	Group, Version string
	// Name is the plural that URLs and RBAC rules use.
	Name string
}

// The resources that a Client can decode.
var (
	Namespaces      = Resource{"", "v1", "namespaces"}
	Nodes           = Resource{"", "v1", "nodes"}
	Pods            = Resource{"", "v1", "pods"}
	Secrets         = Resource{"", "v1", "secrets"}
	Services        = Resource{"", "v1", "services"}
	Leases          = Resource{"coordination.k8s.io", "v1", "leases"}
	EndpointSlices  = Resource{"discovery.k8s.io", "v1", "endpointslices"}
	NetworkPolicies = Resource{"networking.k8s.io", "v1", "networkpolicies"}
	Vpcs            = Resource{v1alpha1.Group, v1alpha1.Version, "vpcs"}
	Subnets         = Resource{v1alpha1.Group, v1alpha1.Version, "subnets"}
	NetworkACLs     = Resource{v1alpha1.Group, v1alpha1.Version, "networkacls"}
	SecurityGroups  = Resource{v1alpha1.Group, v1alpha1.Version, "securitygroups"}
	NATGateways     = Resource{v1alpha1.Group, v1alpha1.Version, "natgateways"}
	RouteTables     = Resource{v1alpha1.Group, v1alpha1.Version, "routetables"}

	ExternalWorkloads     = Resource{v1alpha1.Group, v1alpha1.Version, "externalworkloads"}
	RemoteClusters        = Resource{v1alpha1.Group, v1alpha1.Version, "remoteclusters"}
	RemotePodSlices       = Resource{v1alpha1.Group, v1alpha1.Version, "remotepodslices"}
	AccessControlPolicies = Resource{v1alpha1.Group, v1alpha1.Version, "accesscontrolpolicies"}

	ClusterNetworkPolicies       = Resource{policyGroup, "v1beta1", "clusternetworkpolicies"}
	AlphaClusterNetworkPolicies  = Resource{policyGroup, "v1alpha2", "clusternetworkpolicies"}
	AdminNetworkPolicies         = Resource{policyGroup, "v1alpha1", "adminnetworkpolicies"}
	BaselineAdminNetworkPolicies = Resource{policyGroup, "v1alpha1", "baselineadminnetworkpolicies"}
)

// OwnsAddress is the field selector of the Pods that may have an address of their own. One that finishes is seen as deleted.
const OwnsAddress = "spec.hostNetwork=false,status.phase!=Succeeded,status.phase!=Failed"

// String names the resource as kubectl does, such as "vpcs.juneau.loutres.me".
func (r Resource) String() string {
	if r.Group == "" {
		return r.Name
	}
	return r.Name + "." + r.Group
}

// Custom reports whether a CRD defines the resource.
func (r Resource) Custom() bool { return r.Group == v1alpha1.Group || r.Group == policyGroup }

// AddOn reports whether a sound installation may lack the resource's CRD, or the right to read
// it: the CRD is another project's, or newer than the first release's manifests.
func (r Resource) AddOn() bool {
	return r.Custom() && !slices.Contains([]Resource{Vpcs, Subnets, NetworkACLs, SecurityGroups}, r)
}

func (r Resource) groupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: r.Group, Version: r.Version}
}

// AddClusterPolicies registers the kinds of cluster-wide policy as unstructured.
func AddClusterPolicies(scheme *runtime.Scheme) error {
	for r, kind := range map[Resource]string{
		ClusterNetworkPolicies: "ClusterNetworkPolicy", AlphaClusterNetworkPolicies: "ClusterNetworkPolicy",
		AdminNetworkPolicies: "AdminNetworkPolicy", BaselineAdminNetworkPolicies: "BaselineAdminNetworkPolicy",
	} {
		scheme.AddKnownTypeWithName(r.groupVersion().WithKind(kind), &unstructured.Unstructured{})
		scheme.AddKnownTypeWithName(r.groupVersion().WithKind(kind+"List"), &unstructured.UnstructuredList{})
		metav1.AddToGroupVersion(scheme, r.groupVersion())
	}
	return nil
}

// Serves asks discovery whether the server has a custom resource. Unlike a list, that
// is answered to a client that may not read the resource.
func (c *Client) Serves(ctx context.Context, r Resource) (bool, error) {
	body, err := c.For(r).Get().AbsPath("/apis", r.Group, r.Version).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	var list metav1.APIResourceList
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	return slices.ContainsFunc(list.APIResources, func(served metav1.APIResource) bool { return served.Name == r.Name }), err
}

// AwaitCRD waits until the CRD of a custom resource exists, and reports false if the
// server ends the wait first, as it is asked to after the timeout.
func (c *Client) AwaitCRD(ctx context.Context, r Resource, timeout time.Duration) (bool, error) {
	options := metav1.ListOptions{Watch: true, FieldSelector: "metadata.name=" + r.String(), ResourceVersion: "0", TimeoutSeconds: new(int64(timeout.Seconds()))}
	events, err := c.For(r).Get().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").Stream(ctx)
	if err != nil {
		return false, err
	}
	defer events.Close()
	var event metav1.WatchEvent
	if err := json.NewDecoder(events).Decode(&event); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return event.Type == string(watch.Added), nil
}
