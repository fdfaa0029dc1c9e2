package kube

import "github.com/juneau-top/juneau-top/api/v1alpha1"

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
)

// String names the resource as kubectl does, such as "vpcs.juneau.loutres.me".
func (r Resource) String() string {
	if r.Group == "" {
		return r.Name
	}
	return r.Name + "." + r.Group
}

// Custom reports whether a CRD defines the resource.
func (r Resource) Custom() bool { return r.Group == v1alpha1.Group }
