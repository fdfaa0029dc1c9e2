// Package v1alpha1 holds the Kubernetes types of the group juneau.loutres.me.
//
// +groupName=juneau.loutres.me
// +kubebuilder:object:generate=true
package v1alpha1

//go:generate controller-gen object crd paths=. output:crd:dir=../../deploy/crds

// The group and version of these types.
const (
	Group      = "juneau.loutres.me"
	Version    = "v1alpha1"
	APIVersion = Group + "/" + Version
)

// AnnotationNodeAddresses lists, on a Node and separated by commas, addresses that it has besides those of its status.
const AnnotationNodeAddresses = Group + "/node-addresses"

// The annotations of a Pod.
const (
	// AnnotationSubnet names the Pod's Subnet. Without it the Pod is in Vpc default.
	AnnotationSubnet = Group + "/subnet"
	// AnnotationSecurityGroups lists the Pod's SecurityGroups, separated by commas.
	AnnotationSecurityGroups = Group + "/security-groups"
	// AnnotationAddress asks for an address.
	AnnotationAddress = Group + "/address"
)

// LabelAudit, set to "true", asks for audit verdicts.
const LabelAudit = Group + "/audit"

// LabelCluster is on each Pod of a RemoteCluster and on its namespace, and holds the RemoteCluster's name.
const LabelCluster = Group + "/cluster"

// ConditionAddress is the condition in which the controller gives a Pod its
// address in an overlay Vpc. It lies in the Pod's status, where the Pod's author
// cannot forge it. When true, its message is "ADDRESS in Subnet NAME of Vpc NAME",
// and it never changes again.
const ConditionAddress = Group + "/Address"

// ConditionLeased is the condition in which the agent tells the IPv4 address that the cluster's
// own CNI gave a Pod of an overlay Vpc. The Pod has that address in Vpc default and on its
// way out. When true, its message is the address and nothing else.
const ConditionLeased = Group + "/LeasedAddress"

// ConditionProbes is the condition in which the agent tells whether the kubelet's
// probes reach a Pod of an overlay Vpc. A Pod without network probes does not have it.
const ConditionProbes = Group + "/Probes"

// The annotations of a Service.
const (
	// AnnotationVpc names the Vpc that owns the Service. Without it that is Vpc default.
	AnnotationVpc = Group + "/vpc"
	// AnnotationShared, set to "true", offers a Service of Vpc default to the Vpcs that consume Services.
	AnnotationShared = Group + "/shared-service"
	// AnnotationConsumers limits a shared Service to some Vpcs, separated by commas.
	AnnotationConsumers = AnnotationShared + "-allowed-consumer-vpcs"
)
