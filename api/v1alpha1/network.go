package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Vpc is an isolated address space. Vpc "default" always exists.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
type Vpc struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec VpcSpec `json:"spec,omitzero"`
	// +optional
	Status VpcStatus `json:"status,omitzero"`
}

// VpcSpec is what a Vpc's author asks for.
type VpcSpec struct {
	// EnforceSecurityGroups denies all traffic of a Pod that has no SecurityGroup.
	// +optional
	EnforceSecurityGroups bool `json:"enforceSecurityGroups,omitempty"`
	// Service is one of Juneau's routing fields. It is accepted and does nothing.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Service *runtime.RawExtension `json:"service,omitempty"`
	// EndpointPool is one of Juneau's routing fields. It is accepted and does nothing.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	EndpointPool *runtime.RawExtension `json:"endpointPool,omitempty"`
}

// VpcStatus is what was allocated to a Vpc.
type VpcStatus struct {
	// ID is the Vpc's number on the wire. It is 1 for Vpc default, and only for it.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16777215
	ID int32 `json:"id,omitempty"`
}

// Subnet is a range of a Vpc's addresses.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
type Subnet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec SubnetSpec `json:"spec"`
}

// SubnetSpec is what a Subnet's author asks for.
type SubnetSpec struct {
	// Vpc names the Subnet's Vpc.
	Vpc string `json:"vpc"`
	// CIDR overlaps no other Subnet of the Vpc. Its first address is the gateway.
	CIDR string `json:"cidr"`
	// NetworkACL names the ACL that polices every Pod of the Subnet.
	// +optional
	NetworkACL string `json:"networkACL,omitempty"`
	// RouteTable is one of Juneau's routing fields. It is accepted and does nothing.
	// +optional
	RouteTable string `json:"routeTable,omitempty"`
}
