package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Vpc is an isolated address space. Vpc "default" always exists.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="ID",type=integer,JSONPath=`.status.id`
// +kubebuilder:printcolumn:name="Enforce-Groups",type=boolean,JSONPath=`.spec.enforceSecurityGroups`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="!has(self.status) || !has(self.status.id) || (self.status.id == 1) == (self.metadata.name == 'default')",message="status.id is 1 for Vpc default, and only for it"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.id) || has(self.status) && has(self.status.id) && self.status.id == oldSelf.status.id",message="status.id cannot change once it is set"
type Vpc struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec VpcSpec `json:"spec,omitzero"`
	// +optional
	Status VpcStatus `json:"status,omitzero"`
}

// VpcList is a list of Vpcs.
//
// +kubebuilder:object:root=true
type VpcList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Vpc `json:"items"`
}

// VpcSpec is what a Vpc's author asks for.
type VpcSpec struct {
	// EnforceSecurityGroups denies all traffic of a Pod that has no SecurityGroup.
	// +optional
	EnforceSecurityGroups bool `json:"enforceSecurityGroups,omitempty"`
	// Service, as {consume: true}, lets the Vpc's Pods use its own Services and the shared
	// ones of Vpc default. Juneau's other fields in it are accepted and do nothing.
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

	Status `json:",inline"`
}

// Subnet is a range of a Vpc's addresses.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.spec.vpc`
// +kubebuilder:printcolumn:name="CIDR",type=string,JSONPath=`.spec.cidr`
// +kubebuilder:printcolumn:name="ACL",type=string,JSONPath=`.spec.networkACL`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Subnet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec SubnetSpec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// SubnetList is a list of Subnets.
//
// +kubebuilder:object:root=true
type SubnetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Subnet `json:"items"`
}

// SubnetSpec is what a Subnet's author asks for.
//
// +kubebuilder:validation:XValidation:rule="self.vpc == 'default' || !self.cidr.contains(':')",message="is IPv6, and an overlay carries only IPv4: only Vpc default may have such a Subnet",fieldPath=".cidr"
type SubnetSpec struct {
	// Vpc names the Subnet's Vpc.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change: delete the Subnet and create it again"
	Vpc string `json:"vpc"`
	// CIDR overlaps no other Subnet of the Vpc. Its first address is the gateway.
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self)",message="must be a CIDR such as 10.0.0.0/24 or 2001:db8::/64, with /32 or /128 for one address"
	// +kubebuilder:validation:XValidation:rule="!isCIDR(self) || cidr(self).prefixLength() <= (self.contains(':') ? 126 : 30)",message="has no room for a gateway and a Pod: use /30, in IPv6 /126, or a larger range"
	// +kubebuilder:validation:XValidation:rule="!isCIDR(self) || !['127.0.0.0/8', '169.254.0.0/16', '224.0.0.0/4', '::/127', 'fe80::/10', 'ff00::/8'].exists(r, cidr(r).containsIP(cidr(self).masked().ip()))",message="is a loopback, link-local or multicast range, which Pods cannot use"
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change: delete the Subnet and create it again"
	CIDR string `json:"cidr"`
	// NetworkACL names the ACL that polices every Pod of the Subnet.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$`
	NetworkACL string `json:"networkACL,omitempty"`
	// RouteTable names the Subnet's RouteTable. Without it that is the one with the Vpc's name.
	// +optional
	RouteTable string `json:"routeTable,omitempty"`
}
