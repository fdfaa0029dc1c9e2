package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Status is what the controller says of an object.
type Status struct {
	// Conditions holds Ready, which says whether the object can be enforced as written.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ConditionReady is true of an object that can be enforced as written. It does
// not say that every node has seen the object yet.
const ConditionReady = "Ready"

// Reason is why a condition is true or false.
type Reason string

// The reasons of ConditionReady.
const (
	ReasonValid                 Reason = "Valid"
	ReasonInvalid               Reason = "Invalid"
	ReasonVpcNotFound           Reason = "VpcNotFound"
	ReasonNetworkACLNotFound    Reason = "NetworkACLNotFound"
	ReasonSecurityGroupNotFound Reason = "SecurityGroupNotFound"
	ReasonNATGatewayNotFound    Reason = "NATGatewayNotFound"
	ReasonRouteTableNotFound    Reason = "RouteTableNotFound"
	ReasonCrossVpcReference     Reason = "CrossVpcReference"
	ReasonOverlap               Reason = "Overlap"
	ReasonDuplicateID           Reason = "DuplicateID"
	// ReasonAllocating is also one of ConditionAddress.
	ReasonAllocating Reason = "Allocating"
)

// The further reasons of a RemoteCluster's ConditionReady.
const (
	ReasonSyncing      Reason = "Syncing"
	ReasonNoKubeconfig Reason = "NoKubeconfig"
	ReasonUnreachable  Reason = "Unreachable"
	ReasonIncomplete   Reason = "Incomplete"
)

// The reasons of ConditionAddress.
const (
	ReasonAllocated      Reason = "Allocated"
	ReasonSubnetNotFound Reason = "SubnetNotFound"
	ReasonSubnetNotReady Reason = "SubnetNotReady"
	ReasonSubnetFull     Reason = "SubnetFull"
	ReasonAddressInvalid Reason = "AddressInvalid"
	ReasonAddressInUse   Reason = "AddressInUse"
	ReasonAlreadyStarted Reason = "AlreadyStarted"
)

// The reasons of ConditionLeased and ConditionProbes.
const (
	ReasonLeased       Reason = "Leased"
	ReasonNoLease      Reason = "NoLease"
	ReasonNoSandbox    Reason = "NoSandbox"
	ReasonRouted       Reason = "Routed"
	ReasonAddressClash Reason = "AddressClash"
	ReasonRouteFailed  Reason = "RouteFailed"
)
