package manifest

import (
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/nearest"
	"github.com/juneau-top/juneau-top/internal/policy"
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
	// empty returns an object to decode into. Without it, the kind is skipped,
	// and the notice says what follows from that.
	empty   func() source
	skipped string
}

func kinds() []kind {
	const noServices = "Services are not enforced, and rules judge the address that a Pod dials"
	return []kind{
		{apiVersion: v1alpha1.APIVersion, name: policy.KindVpc, empty: func() source { return &v1alpha1.Vpc{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindSubnet, empty: func() source { return &v1alpha1.Subnet{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindNetworkACL, empty: func() source { return &v1alpha1.NetworkACL{} }},
		{apiVersion: v1alpha1.APIVersion, name: policy.KindSecurityGroup, empty: func() source { return &v1alpha1.SecurityGroup{} }},
		{apiVersion: "v1", name: policy.KindNamespace, empty: func() source { return &corev1.Namespace{} }},
		{apiVersion: "v1", name: policy.KindNode, empty: func() source { return &corev1.Node{} }},
		{apiVersion: "v1", name: policy.KindPod, namespaced: true, empty: func() source { return &corev1.Pod{} }},
		{apiVersion: "apps/v1", name: kindDeployment, namespaced: true, empty: func() source { return &appsv1.Deployment{} }},
		{apiVersion: "apps/v1", name: kindStatefulSet, namespaced: true, empty: func() source { return &appsv1.StatefulSet{} }},
		{apiVersion: "apps/v1", name: kindDaemonSet, namespaced: true, empty: func() source { return &appsv1.DaemonSet{} }},
		{apiVersion: "networking.k8s.io/v1", name: "NetworkPolicy", namespaced: true, skipped: "NetworkPolicy is not enforced, so what it would deny still passes"},
		{apiVersion: "v1", name: "Service", namespaced: true, skipped: noServices},
		{apiVersion: "discovery.k8s.io/v1", name: "EndpointSlice", namespaced: true, skipped: noServices},
	}
}

// lookupKind tells a foreign kind, which is skipped, from a misspelling of one
// of ours, which would silently take a policy away. For that it returns the
// field at fault and an error.
func lookupKind(apiVersion, name string) (kind, string, error) {
	if name == "" {
		return kind{}, "kind", errors.New("is required")
	}
	var siblings []string
	for _, k := range kinds() {
		switch {
		case string(k.name) == name && k.apiVersion == apiVersion:
			return k, "", nil
		case string(k.name) == name && apiVersion == "":
			return k, "apiVersion", fmt.Errorf("is required: use %s", k.apiVersion)
		case string(k.name) == name && k.empty != nil && !isForeign(apiVersion):
			return k, "apiVersion", fmt.Errorf("%q has no %s: use %s", apiVersion, name, k.apiVersion)
		case k.apiVersion == apiVersion && k.empty != nil:
			siblings = append(siblings, string(k.name))
		}
	}
	if len(nearest.Matches(name, siblings)) > 0 {
		return kind{}, "kind", nearest.Unknown("kind", name, siblings)
	}
	return kind{skipped: fmt.Sprintf("kind %s of %q is not read", name, apiVersion)}, "", nil
}

// isForeign reports whether an API version is another project's, which may well
// have a Subnet of its own.
func isForeign(apiVersion string) bool {
	group, _, _ := strings.Cut(apiVersion, "/")
	return strings.Contains(group, ".") && !strings.Contains(group, "juneau") && len(nearest.Matches(group, []string{v1alpha1.Group})) == 0
}
