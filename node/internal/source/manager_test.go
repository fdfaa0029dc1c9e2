package source

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/internal/kube"
)

func TestManagerIsNamedOnlyForItsOwnWrite(t *testing.T) {
	entry := func(manager, subresource, field string, second int64) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{
			Manager: manager, Subresource: subresource, Time: new(metav1.NewTime(time.Unix(second, 0))),
			FieldsV1: &metav1.FieldsV1{Raw: []byte(`{"f:` + field + `":{}}`)},
		}
	}
	s, a := newAPIServer(t, true), pod("a", "n1", "10.0.0.2")
	a.ManagedFields = []metav1.ManagedFieldsEntry{entry("helm", "", "spec", 10)}
	s.put(kube.Pods, a)
	f := follow(t, s.URL)
	f.expect("put Pod/shop/a")
	for _, c := range []struct {
		write, want string
		entries     []metav1.ManagedFieldsEntry
	}{
		{"a-removal-leaves-no-entry", "", nil},
		{"status-and-finalizers-do-not-count", "kubectl-label", []metav1.ManagedFieldsEntry{
			entry("kubectl-label", "", "labels", 20), entry("kubelet", "status", "labels", 21), entry("operator", "", "finalizers", 22),
		}},
		{"two-in-one-second", "", []metav1.ManagedFieldsEntry{entry("argocd", "", "spec", 30), entry("flux", "", "spec", 30)}},
	} {
		a.Labels, a.ManagedFields = map[string]string{"write": c.write}, append(a.ManagedFields, c.entries...)
		s.put(kube.Pods, a)
		if u := f.expect("put Pod/shop/a"); u.Managers[u.Put[0].Ref()] != c.want {
			t.Errorf("%s: got %v, want %q", c.write, u.Managers, c.want)
		}
	}
}
