package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// NATGateway lets a Vpc's Pods out of the cluster, once a route names it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.spec.vpc`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type NATGateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec NATGatewaySpec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// NATGatewayList is a list of NATGateways.
//
// +kubebuilder:object:root=true
type NATGatewayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NATGateway `json:"items"`
}

// NATGatewaySpec is what a NATGateway's author asks for.
type NATGatewaySpec struct {
	// Vpc names the gateway's Vpc.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Vpc string `json:"vpc"`
	// ExternalNetwork is accepted and does nothing: the node's own network is used.
	// +optional
	ExternalNetwork string `json:"externalNetwork,omitempty"`
}

// RouteTable says which addresses outside a Vpc its Subnets may reach. The one
// that has the Vpc's name is for every Subnet that names no other.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.spec.vpc`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type RouteTable struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec RouteTableSpec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// RouteTableList is a list of RouteTables.
//
// +kubebuilder:object:root=true
type RouteTableList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []RouteTable `json:"items"`
}

// RouteTableSpec is what a RouteTable's author asks for.
type RouteTableSpec struct {
	// Vpc names the table's Vpc.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Vpc string `json:"vpc"`
	// Routes may be in any order. The longest dst that holds an address decides.
	// +optional
	// +listType=map
	// +listMapKey=dst
	// +kubebuilder:validation:MaxItems=256
	Routes []Route `json:"routes,omitempty"`
}

// Route is one entry of a RouteTable.
type Route struct {
	// Dst is the range that the route is for.
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self)",message="must be a CIDR such as 0.0.0.0/0, with /32 for one address"
	Dst string `json:"dst"`
	// Via is the next hop.
	Via RouteVia `json:"via"`
}

// RouteVia is the next hop of a route.
//
// +kubebuilder:validation:XValidation:rule="self.type != 'natGateway' || has(self.natGateway)",message="is required in a route of type natGateway",fieldPath=".natGateway"
type RouteVia struct {
	// Type is natGateway. Any other is accepted, and the route then leads nowhere.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Type string `json:"type"`
	// NATGateway names a NATGateway of the table's Vpc.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	NATGateway string `json:"natGateway,omitempty"`
	// EndpointName is for one of Juneau's other types. It is accepted and does nothing.
	// +optional
	EndpointName string `json:"endpointName,omitempty"`
	// VpcPeering is for one of Juneau's other types. It is accepted and does nothing.
	// +optional
	VpcPeering string `json:"vpcPeering,omitempty"`
	// TransitGateway is for one of Juneau's other types. It is accepted and does nothing.
	// +optional
	TransitGateway string `json:"transitGateway,omitempty"`
}
