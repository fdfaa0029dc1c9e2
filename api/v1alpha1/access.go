package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// AccessControlPolicy says which applications may connect to which Pods, in any namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Isolate",type=boolean,JSONPath=`.spec.isolate`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type AccessControlPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec AccessControlPolicySpec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// AccessControlPolicyList is a list of AccessControlPolicies.
//
// +kubebuilder:object:root=true
type AccessControlPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []AccessControlPolicy `json:"items"`
}

// AccessControlPolicySpec is what an AccessControlPolicy's author asks for.
type AccessControlPolicySpec struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Statements []Statement `json:"statements"`
	// Isolate, unless it is false, closes the resources to all that no rule admits.
	// +optional
	// +kubebuilder:default=true
	Isolate *bool `json:"isolate,omitempty"`
}

// MaxStatementItems bounds the statements of a policy, and each list of a statement.
const MaxStatementItems = 256

// Subjects and resources are checked by patterns, since CEL over that many long items would pass the API server's
// cost budget. That budget applies to each rule, so the actions have several short ones.

// Statement lets each of its subjects connect to each of its resources.
type Statement struct {
	// Effect is allow.
	// +kubebuilder:validation:Enum=allow
	Effect string `json:"effect"`
	// Subjects are label selectors as kubectl writes them, such as appid=888, or CIDRs.
	// The key kubernetes.io/metadata.name stands for the name of the namespace.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:Pattern=`^(((^|,) *(! *((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)|((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)( *(==?|!=) *[-\w.]*| +(not)?in *\([-\w., ]*\))?) *)+|((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)/(3[0-2]|[12]?\d)|(?i:([\da-f]{1,4}:){7}[\da-f]{1,4}|(([\da-f]{1,4}:){1,7}|:)((:[\da-f]{1,4}){1,7}|:))/(12[0-8]|(1[01]|[1-9])?\d))$`
	Subjects []string `json:"subjects"`
	// Resources are label selectors of Pods, written likewise.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:Pattern=`^(((^|,) *(! *((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)|((\d+[-_]|(\d+[./]?)?[A-Za-z])[-\w./]*|\d+)( *(==?|!=) *[-\w.]*| +(not)?in *\([-\w., ]*\))?) *)+)$`
	Resources []string `json:"resources"`
	// Actions are ports such as tcp/6379 or udp/5000-5100, or names of a resource's ports.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=16
	// +kubebuilder:validation:items:XValidation:rule="!self.contains('/') || self.matches('^(?i:tcp|udp|sctp)/[1-9][0-9]*(-[1-9][0-9]*)?$')",message="must be tcp, udp or sctp with a port from 1 to 65535 or a range, such as tcp/6379 or udp/5000-5100"
	// +kubebuilder:validation:items:XValidation:rule="self.contains('/') || size(self) <= 15 && self.matches('^([0-9]+-)*[0-9]*[a-z](-?[a-z0-9])*$')",message="must be a port such as tcp/6379, or a port's name such as http"
	// +kubebuilder:validation:items:XValidation:rule="!self.matches('/([0-9]+-)?[0-9]+$') || int(self.find('[0-9]+$')) <= 65535",message="has a port above 65535"
	// +kubebuilder:validation:items:XValidation:rule="!self.matches('/[0-9]+-[0-9]+$') || int(self.find('[0-9]+')) <= int(self.find('[0-9]+$'))",message="is a range that ends before it starts"
	Actions []string `json:"actions"`
}

// EffectAllow is the only effect of a Statement.
const EffectAllow = "allow"
