package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	adminv1alpha1 "sigs.k8s.io/network-policy-api/apis/v1alpha1"
	"sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// source is a typed API object.
type source interface {
	metav1.Object
	GetObjectKind() schema.ObjectKind
}

// kind is a kind that manifests may hold.
type kind struct {
	apiVersion string
	name       policy.Kind
	namespaced bool
	// empty returns an object to decode into. It is nil for a kind that is skipped.
	empty func() source
}

func kinds() []kind {
	return []kind{
		{apiVersion: v1alpha1.APIVersion, name: policy.KindVpc, empty: func() source { return &v1alpha1.Vpc{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindSubnet, empty: func() source { return &v1alpha1.Subnet{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindNetworkACL, empty: func() source { return &v1alpha1.NetworkACL{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindSecurityGroup, empty: func() source { return &v1alpha1.SecurityGroup{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindNATGateway, empty: func() source { return &v1alpha1.NATGateway{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindRouteTable, empty: func() source { return &v1alpha1.RouteTable{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindAccessControlPolicy, empty: func() source { return &v1alpha1.AccessControlPolicy{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindExternalWorkload, namespaced: true, empty: func() source { return &v1alpha1.ExternalWorkload{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindRemoteCluster, empty: func() source { return &v1alpha1.RemoteCluster{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindRemotePodSlice, empty: func() source { return &v1alpha1.RemotePodSlice{} }},
		{apiVersion: "v1", name: policy.KindNamespace, empty: func() source { return &corev1.Namespace{} }},
		{apiVersion: "v1", name: policy.KindNode, empty: func() source { return &corev1.Node{} }},
		{apiVersion: "v1", name: policy.KindPod, namespaced: true, empty: func() source { return &corev1.Pod{} }},
		{apiVersion: "apps/v1", name: policy.KindDeployment, namespaced: true, empty: func() source { return &appsv1.Deployment{} }},
		{apiVersion: "apps/v1", name: policy.KindStatefulSet, namespaced: true, empty: func() source { return &appsv1.StatefulSet{} }},
		{apiVersion: "apps/v1", name: policy.KindDaemonSet, namespaced: true, empty: func() source { return &appsv1.DaemonSet{} }},
		{apiVersion: "apps/v1", name: "ReplicaSet", namespaced: true, empty: func() source { return &appsv1.ReplicaSet{} }},
		{apiVersion: "v1", name: "ReplicationController", namespaced: true, empty: func() source { return &corev1.ReplicationController{} }},
		{apiVersion: "batch/v1", name: policy.KindJob, namespaced: true, empty: func() source { return &batchv1.Job{} }},
		{apiVersion: "batch/v1", name: policy.KindCronJob, namespaced: true, empty: func() source { return &batchv1.CronJob{} }},
		{apiVersion: "batch/v1beta1", name: policy.KindCronJob, namespaced: true, empty: func() source { return &batchv1.CronJob{} }},
		{apiVersion: "v1", name: "Endpoints", namespaced: true, empty: func() source { return &endpoints{} }},
		{apiVersion: "networking.k8s.io/v1", name: policy.KindNetworkPolicy, namespaced: true, empty: func() source { return &networkingv1.NetworkPolicy{} }},
		{apiVersion: v1beta1.GroupName + "/v1beta1", name: policy.KindClusterNetworkPolicy, empty: func() source { return &v1beta1.ClusterNetworkPolicy{} }},
		{apiVersion: v1beta1.GroupName + "/v1alpha2", name: policy.KindClusterNetworkPolicy, empty: func() source { return &v1beta1.ClusterNetworkPolicy{} }},
		{apiVersion: v1beta1.GroupName + "/v1alpha1", name: policy.KindAdminNetworkPolicy, empty: func() source { return &adminv1alpha1.AdminNetworkPolicy{} }},
		{apiVersion: v1beta1.GroupName + "/v1alpha1", name: policy.KindBaselineAdminNetworkPolicy, empty: func() source { return &adminv1alpha1.BaselineAdminNetworkPolicy{} }},
		{apiVersion: "v1", name: policy.KindService, namespaced: true, empty: func() source { return &corev1.Service{} }},
		{apiVersion: "discovery.k8s.io/v1", name: policy.KindEndpointSlice, namespaced: true, empty: func() source { return &discoveryv1.EndpointSlice{} }},
	}
}

// lookupKind tells a foreign kind, which is skipped, from a misspelling of one
// of ours, which would silently take a policy away. For that it returns the
// field at fault and an error.
func lookupKind(apiVersion, name string) (kind, string, error) {
	if name == "" {
		return kind{}, "kind", errors.New("is required")
	}
	known := kinds()
	if i := slices.IndexFunc(known, func(k kind) bool { return string(k.name) == name && k.apiVersion == apiVersion }); i >= 0 {
		return known[i], "", nil
	}
	var siblings []string
	for _, k := range known {
		switch {
		case string(k.name) == name && apiVersion == "":
			return k, "apiVersion", fmt.Errorf("is required: use %s", k.apiVersion)
		case string(k.name) == name && !isForeign(apiVersion):
			return k, "apiVersion", fmt.Errorf("%q has no %s: use %s", apiVersion, name, k.apiVersion)
		case k.apiVersion == apiVersion:
			siblings = append(siblings, string(k.name))
		}
	}
	if len(nearest.Matches(name, siblings)) > 0 {
		return kind{}, "kind", nearest.Unknown("kind", name, siblings)
	}
	return kind{}, "", nil
}

// isForeign reports whether an API version is another project's, which may well
// have a Subnet of its own.
func isForeign(apiVersion string) bool {
	group, _, _ := strings.Cut(apiVersion, "/")
	ours := []string{v1alpha1.Group, networkingv1.GroupName, discoveryv1.GroupName, v1beta1.GroupName}
	const maxTypo = 2 // networking.gke.io is three edits away.
	misspelt := slices.ContainsFunc(ours, func(g string) bool { return levenshtein.ComputeDistance(strings.ToLower(group), g) <= maxTypo })
	return strings.Contains(group, ".") && !misspelt && !strings.Contains(group, "juneau") && len(nearest.Matches(group, ours[:1])) == 0
}

// isPolicy reports whether every unknown field of a kind is an error, since a
// misspelling would change a verdict.
func (k kind) isPolicy() bool {
	return k.apiVersion == v1alpha1.APIVersion || k.isNetworking() && k.name != policy.KindService && k.name != policy.KindEndpointSlice
}

// isNetworking reports whether a kind is held to all that the API server asks.
func (k kind) isNetworking() bool {
	return k.name == policy.KindNetworkPolicy || k.name == policy.KindService || k.name == policy.KindEndpointSlice ||
		strings.HasPrefix(k.apiVersion, v1beta1.GroupName+"/")
}
