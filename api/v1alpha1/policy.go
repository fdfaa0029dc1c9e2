package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// NetworkACL polices every Pod of the Subnets that name it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=netacl
type NetworkACL struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec NetworkACLSpec `json:"spec"`
}

// NetworkACLSpec holds an ACL's rules. A nil direction is omitted and an empty
// one is [], which is why both are tagged omitzero and not omitempty.
type NetworkACLSpec struct {
	// Vpc names the Vpc whose Subnets may use the ACL.
	Vpc string `json:"vpc"`
	// Ingress allows everything when omitted, and otherwise denies what no rule matches.
	// +optional
	Ingress []NetworkACLRule `json:"ingress,omitzero"`
	// Egress allows everything when omitted, and otherwise denies what no rule matches.
	// +optional
	Egress []NetworkACLRule `json:"egress,omitzero"`
}

// NetworkACLRule allows or denies the flows that it matches.
type NetworkACLRule struct {
	// Priority is unique in its direction. The lowest that matches decides.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Priority int32  `json:"priority"`
	Action   Action `json:"action"`
	// CIDR holds the peer's address. Without it the rule matches any peer.
	// +optional
	CIDR    string `json:"cidr,omitempty"`
	Traffic `json:",inline"`
	// +optional
	Description string `json:"description,omitempty"`
}

// Action is what an ACL rule does.
//
// +kubebuilder:validation:Enum=allow;deny
type Action string

// The actions.
const (
	ActionAllow Action = "allow"
	ActionDeny  Action = "deny"
)

// SecurityGroup polices the Pods that name it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=sg;secgroup
type SecurityGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec SecurityGroupSpec `json:"spec"`
}

// SecurityGroupSpec holds a group's rules. A nil direction is omitted and an
// empty one is [].
type SecurityGroupSpec struct {
	// Vpc names the Vpc whose Pods may join the group.
	Vpc string `json:"vpc"`
	// Ingress lists what may reach the group's Pods. Omitted, it allows nothing.
	// +optional
	Ingress []SecurityGroupIngressRule `json:"ingress,omitzero"`
	// Egress lists what the group's Pods may reach. A Pod may reach anything when
	// all of its groups omit it.
	// +optional
	Egress []SecurityGroupEgressRule `json:"egress,omitzero"`
}

// SecurityGroupIngressRule allows flows into a Pod.
type SecurityGroupIngressRule struct {
	// From is empty for any peer.
	// +optional
	From    []Peer `json:"from,omitempty"`
	Traffic `json:",inline"`
	// +optional
	Description string `json:"description,omitempty"`
}

// SecurityGroupEgressRule allows flows out of a Pod.
type SecurityGroupEgressRule struct {
	// To is empty for any peer.
	// +optional
	To      []Peer `json:"to,omitempty"`
	Traffic `json:",inline"`
	// +optional
	Description string `json:"description,omitempty"`
}

// Peer selects the other end of a flow. Exactly one field is set.
type Peer struct {
	// +optional
	CIDR string `json:"cidr,omitempty"`
	// +optional
	SecurityGroupRef *SecurityGroupRef `json:"securityGroupRef,omitempty"`
}

// SecurityGroupRef selects the Pods of a group in the same Vpc.
type SecurityGroupRef struct {
	Name string `json:"name"`
}

// Traffic selects a protocol and destination ports.
type Traffic struct {
	// Protocol is all (the default), icmp, tcp, udp, gre, esp, ah, sctp, or a
	// number from 0 to 255.
	// +optional
	Protocol *intstr.IntOrString `json:"protocol,omitempty"`
	// Ports is empty for all ports. Only tcp, udp and sctp take ports.
	// +optional
	Ports []Port `json:"ports,omitempty"`
}

// Port selects destination ports. Exactly one field is set.
type Port struct {
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port *int32 `json:"port,omitempty"`
	// +optional
	PortRange *PortRange `json:"portRange,omitempty"`
}

// PortRange includes both of its ends.
type PortRange struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	From int32 `json:"from"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	To int32 `json:"to"`
}
