package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ExternalWorkload is a machine outside the cluster. Selectors match it as they would a Pod of its namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Addresses",type=string,JSONPath=`.spec.addresses`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ExternalWorkload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ExternalWorkloadSpec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// ExternalWorkloadList is a list of ExternalWorkloads.
//
// +kubebuilder:object:root=true
type ExternalWorkloadList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ExternalWorkload `json:"items"`
}

const (
	// MaxAddresses bounds the addresses of a machine or a remote Pod.
	MaxAddresses = 16
	// MaxNamedPorts bounds the ports of a machine.
	MaxNamedPorts = 64
	// MaxSlicePods bounds the Pods of a RemotePodSlice.
	MaxSlicePods = 128
)

// ExternalWorkloadSpec says where a machine is.
type ExternalWorkloadSpec struct {
	// Addresses are the machine's, in either family.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=45
	// +kubebuilder:validation:items:XValidation:rule="isIP(self)",message="must be an IP address such as 10.0.0.5 or 2001:db8::5"
	// +kubebuilder:validation:items:XValidation:rule="!isIP(self) || ip(self).isGlobalUnicast()",message="is not an address that a machine can own"
	Addresses []string `json:"addresses"`
	// Ports are those that a rule may give by name.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	Ports []NamedPort `json:"ports,omitempty"`
}

// NamedPort is a port of a machine or of a remote Pod.
type NamedPort struct {
	// +kubebuilder:validation:MaxLength=15
	// +kubebuilder:validation:Pattern=`^(\d+-)*\d*[a-z][a-z\d]*(-[a-z\d]+)*$`
	Name string `json:"name"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
	// Protocol is TCP unless it is given.
	// +optional
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP
	Protocol string `json:"protocol,omitempty"`
}

// RemoteCluster is another cluster, whose Pods the controller mirrors into this one.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=juneau
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="metadata.name is the value of a label, and may have up to 63 characters"
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=`.status.pods`
// +kubebuilder:printcolumn:name="Synced",type=date,JSONPath=`.status.syncedAt`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type RemoteCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec RemoteClusterSpec `json:"spec"`
	// +optional
	Status RemoteClusterStatus `json:"status,omitzero"`
}

// RemoteClusterList is a list of RemoteClusters.
//
// +kubebuilder:object:root=true
type RemoteClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []RemoteCluster `json:"items"`
}

// RemoteClusterSpec says how to reach a cluster, and what to mirror.
type RemoteClusterSpec struct {
	// KubeconfigSecret names a Secret in the namespace juneau-system.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	KubeconfigSecret string `json:"kubeconfigSecret"`
	// NamespaceSelector picks the remote namespaces by their labels. Without it, all are mirrored.
	// +optional
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, has(e.values) && size(e.values) > 0 ? e.operator in ['In', 'NotIn'] : e.operator in ['Exists', 'DoesNotExist'])",message="each needs the operator In or NotIn with values, or Exists or DoesNotExist without",fieldPath=".matchExpressions"
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
}

// RemoteClusterStatus is what the controller says of a RemoteCluster.
type RemoteClusterStatus struct {
	Status `json:",inline"`

	// SyncedAt is the last time that the mirror was known to be current.
	// +optional
	SyncedAt *metav1.Time `json:"syncedAt,omitempty"`
	// Pods is the number of mirrored Pods.
	// +optional
	Pods int32 `json:"pods,omitempty"`
}

// RemotePodSlice is some of the Pods of one namespace of a RemoteCluster. Only the controller writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.cluster`
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type RemotePodSlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec RemotePodSliceSpec `json:"spec"`
}

// RemotePodSliceList is a list of RemotePodSlices.
//
// +kubebuilder:object:root=true
type RemotePodSliceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []RemotePodSlice `json:"items"`
}

// RemotePodSliceSpec holds mirrored Pods.
type RemotePodSliceSpec struct {
	// Cluster names the RemoteCluster.
	// +kubebuilder:validation:MaxLength=63
	Cluster string `json:"cluster"`
	// Namespace is that of the Pods in their own cluster.
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`
	// NamespaceLabels are the labels that it has there.
	// +optional
	NamespaceLabels map[string]string `json:"namespaceLabels,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxItems=128
	Pods []RemotePod `json:"pods,omitempty"`
}

// RemotePod is what rules can tell about a Pod of another cluster.
type RemotePod struct {
	Name      string   `json:"name"`
	Addresses []string `json:"addresses"`
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// +optional
	Ports []NamedPort `json:"ports,omitempty"`
}
