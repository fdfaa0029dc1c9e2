package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// NetworkACL polices every Pod of the Subnets that name it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=netacl,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.spec.vpc`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type NetworkACL struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec NetworkACLSpec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// NetworkACLList is a list of NetworkACLs.
//
// +kubebuilder:object:root=true
type NetworkACLList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NetworkACL `json:"items"`
}

// The directions are atomic lists and not maps keyed by priority, which would
// let server-side apply merge the rules of several authors. Priorities are told
// apart by building a map, since comparing all pairs is past CEL's cost budget.

// NetworkACLSpec holds an ACL's rules. A nil direction is omitted and an empty
// one is [], which is why both are tagged omitzero and not omitempty.
type NetworkACLSpec struct {
	// Vpc names the Vpc whose Subnets may use the ACL.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change: delete the NetworkACL and create it again"
	Vpc string `json:"vpc"`
	// Ingress allows everything when omitted, and otherwise denies what no rule matches.
	// +optional
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:XValidation:rule="size(self.transformMapEntry(i, r, {r.priority: i})) == size(self)",message="each rule of a direction needs its own priority"
	Ingress []NetworkACLRule `json:"ingress,omitzero"`
	// Egress allows everything when omitted, and otherwise denies what no rule matches.
	// +optional
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:XValidation:rule="size(self.transformMapEntry(i, r, {r.priority: i})) == size(self)",message="each rule of a direction needs its own priority"
	Egress []NetworkACLRule `json:"egress,omitzero"`
}

// NetworkACLRule allows or denies the flows that it matches.
type NetworkACLRule struct {
	// Priority is unique in its direction. The lowest that matches decides.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Priority int32  `json:"priority"`
	Action   Action `json:"action"`
	// CIDR holds the peer's address. Without it the rule matches any peer, but allows no
	// IPv6 after rules that deny ranges of IPv4 only.
	// +optional
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self)",message="must be a CIDR such as 10.0.0.0/24 or 2001:db8::/64, with /32 or /128 for one address"
	CIDR    string `json:"cidr,omitempty"`
	Traffic `json:",inline"`
	// +optional
	Description string `json:"description,omitempty"`
}

// Action is what an ACL rule does: allow or deny.
//
// +kubebuilder:validation:MaxLength=16
// +kubebuilder:validation:XValidation:rule="self.lowerAscii() in ['allow', 'deny']",message="must be allow or deny"
type Action string

// The actions.
const (
	ActionAllow Action = "allow"
	ActionDeny  Action = "deny"
)

// SecurityGroup polices the Pods that name it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=sg;secgroup,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.spec.vpc`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type SecurityGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec SecurityGroupSpec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// SecurityGroupList is a list of SecurityGroups.
//
// +kubebuilder:object:root=true
type SecurityGroupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []SecurityGroup `json:"items"`
}

// SecurityGroupSpec holds a group's rules. A nil direction is omitted and an
// empty one is [].
type SecurityGroupSpec struct {
	// Vpc names the Vpc whose Pods may join the group.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change: delete the SecurityGroup and create it again"
	Vpc string `json:"vpc"`
	// Ingress lists what may reach the group's Pods. Omitted, it allows nothing.
	// +optional
	// +kubebuilder:validation:MaxItems=1024
	Ingress []SecurityGroupIngressRule `json:"ingress,omitzero"`
	// Egress lists what the group's Pods may reach. A Pod may reach anything when
	// all of its groups omit it.
	// +optional
	// +kubebuilder:validation:MaxItems=1024
	Egress []SecurityGroupEgressRule `json:"egress,omitzero"`
}

// SecurityGroupIngressRule allows flows into a Pod.
type SecurityGroupIngressRule struct {
	// From is empty for any peer.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	From    []Peer `json:"from,omitempty"`
	Traffic `json:",inline"`
	// +optional
	Description string `json:"description,omitempty"`
}

// SecurityGroupEgressRule allows flows out of a Pod.
type SecurityGroupEgressRule struct {
	// To is empty for any peer.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	To      []Peer `json:"to,omitempty"`
	Traffic `json:",inline"`
	// +optional
	Description string `json:"description,omitempty"`
}

// Peer selects the other end of a flow. Exactly one field is set.
//
// +kubebuilder:validation:XValidation:rule="has(self.cidr) != has(self.securityGroupRef)",message="a peer needs exactly one of cidr and securityGroupRef"
type Peer struct {
	// +optional
	// +kubebuilder:validation:MaxLength=43
	// +kubebuilder:validation:XValidation:rule="isCIDR(self)",message="must be a CIDR such as 10.0.0.0/24 or 2001:db8::/64, with /32 or /128 for one address"
	CIDR string `json:"cidr,omitempty"`
	// +optional
	SecurityGroupRef *SecurityGroupRef `json:"securityGroupRef,omitempty"`
}

// SecurityGroupRef selects the Pods of a group in the same Vpc.
type SecurityGroupRef struct {
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`
}

// CEL prices an int-or-string as if it filled a whole request. So the rules for
// Protocol stand on the struct, and list spellings where they would fold case.

// Traffic selects a protocol and destination ports.
//
// +kubebuilder:validation:XValidation:rule="!has(self.ports) || size(self.ports) == 0 || has(self.protocol) && (type(self.protocol) == int ? self.protocol in [6, 17, 132] : self.protocol in ['tcp', 'udp', 'sctp', 'TCP', 'UDP', 'SCTP', 'Tcp', 'Udp', 'Sctp', '6', '17', '132'])",message="only tcp, udp and sctp take ports: set protocol to one of them",fieldPath=".ports"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || type(self.protocol) == string || self.protocol >= 0 && self.protocol <= 255",message="must be a name, or a number from 0 to 255",fieldPath=".protocol"
type Traffic struct {
	// Protocol is all (the default), icmp, icmpv6, tcp, udp, gre, esp, ah, sctp, or a
	// number from 0 to 255. Over IPv6, icmp stands for ICMPv6 too.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^(?i:all|icmp|icmpv6|tcp|udp|gre|esp|ah|sctp|1?[0-9]?[0-9]|2[0-4][0-9]|25[0-5])$`
	Protocol *intstr.IntOrString `json:"protocol,omitempty"`
	// Ports is empty for all ports. Only tcp, udp and sctp take ports.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	Ports []Port `json:"ports,omitempty"`
}

// Port selects destination ports. Exactly one field is set.
//
// +kubebuilder:validation:XValidation:rule="has(self.port) != has(self.portRange)",message="needs exactly one of port and portRange"
type Port struct {
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port *int32 `json:"port,omitempty"`
	// +optional
	PortRange *PortRange `json:"portRange,omitempty"`
}

// PortRange includes both of its ends.
//
// +kubebuilder:validation:XValidation:rule="self.from <= self.to",message="from is above to"
type PortRange struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	From int32 `json:"from"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	To int32 `json:"to"`
}
