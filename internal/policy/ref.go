package policy

import (
	"cmp"
	"strings"
)

// Kind is the kind of an object, as manifests spell it.
type Kind string

// The kinds of the model.
const (
	KindVpc           Kind = "Vpc"
	KindSubnet        Kind = "Subnet"
	KindNetworkACL    Kind = "NetworkACL"
	KindSecurityGroup Kind = "SecurityGroup"
	KindNetworkPolicy Kind = "NetworkPolicy"
	KindService       Kind = "Service"
	KindEndpointSlice Kind = "EndpointSlice"
	KindNamespace     Kind = "Namespace"
	KindPod           Kind = "Pod"
	KindNode          Kind = "Node"

	KindClusterNetworkPolicy       Kind = "ClusterNetworkPolicy"
	KindAdminNetworkPolicy         Kind = "AdminNetworkPolicy"
	KindBaselineAdminNetworkPolicy Kind = "BaselineAdminNetworkPolicy"

	KindNATGateway Kind = "NATGateway"
	KindRouteTable Kind = "RouteTable"

	KindAccessControlPolicy Kind = "AccessControlPolicy"
	KindExternalWorkload    Kind = "ExternalWorkload"
	KindRemoteCluster       Kind = "RemoteCluster"
	// KindRemotePod has CLUSTER/NAMESPACE for a namespace. Its objects come in those of KindRemotePodSlice, which no model holds.
	KindRemotePod      Kind = "RemotePod"
	KindRemotePodSlice Kind = "RemotePodSlice"
)

// IsExternal reports whether the kind is that of an [External].
func (k Kind) IsExternal() bool { return k == KindExternalWorkload || k == KindRemotePod }

// RuleWord is what stands before the number of a rule in an object of the kind.
func (k Kind) RuleWord() string {
	if k == KindAccessControlPolicy {
		return "statement"
	}
	return "rule"
}

// Ref names an object. Namespace is empty for cluster-scoped kinds.
type Ref struct {
	Kind      Kind
	Namespace string
	Name      string
}

// String returns Kind/name or Kind/namespace/name.
func (r Ref) String() string {
	if r.Namespace == "" {
		return string(r.Kind) + "/" + r.Name
	}
	return string(r.Kind) + "/" + r.Namespace + "/" + r.Name
}

// OwnNamespace returns the namespace without the cluster that a remote Pod's begins with.
func (r Ref) OwnNamespace() string { return r.Namespace[strings.IndexByte(r.Namespace, '/')+1:] }

// Compare orders references by kind, namespace and name.
func (r Ref) Compare(o Ref) int {
	return cmp.Or(cmp.Compare(r.Kind, o.Kind), cmp.Compare(r.Namespace, o.Namespace), cmp.Compare(r.Name, o.Name))
}

// JoinRefs lists references the way an event's policy field does.
func JoinRefs(refs []Ref) string {
	names := make([]string, len(refs))
	for i, r := range refs {
		names[i] = r.String()
	}
	return strings.Join(names, ",")
}

// Describe names objects as a sentence does: "SecurityGroup a, b".
func Describe(refs ...Ref) string {
	names := make([]string, len(refs))
	for i, ref := range refs {
		names[i] = strings.TrimPrefix(ref.String(), string(ref.Kind)+"/")
		if i == 0 || refs[i-1].Kind != ref.Kind {
			names[i] = string(ref.Kind) + " " + names[i]
		}
	}
	return strings.Join(names, ", ")
}

// PodName is NAMESPACE/NAME.
type PodName string

// NewPodName joins a namespace and a name.
func NewPodName(namespace, name string) PodName { return PodName(namespace + "/" + name) }

// Namespace returns the part before the slash.
func (n PodName) Namespace() string { return n.Ref().Namespace }

// Ref returns the Pod's reference.
func (n PodName) Ref() Ref {
	namespace, name, _ := strings.Cut(string(n), "/")
	return Ref{Kind: KindPod, Namespace: namespace, Name: name}
}
