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

// Its lists are checked by patterns, since CEL over that many items would pass the API server's cost budget.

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
	// +kubebuilder:validation:items:Pattern=`^((?i:tcp|udp|sctp)/([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])(-([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?|(\d+-)*\d*[a-z][a-z\d]*(-[a-z\d]+)*)$`
	// +kubebuilder:validation:items:MaxLength=16
	Actions []string `json:"actions"`
}

// EffectAllow is the only effect of a Statement.
const EffectAllow = "allow"
