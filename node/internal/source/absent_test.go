package source

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// until returns the first update that passes the test.
func (f *follower) until(test func(Update) bool) Update {
	f.Helper()
	for {
		if u := f.next(); test(u) {
			return u
		}
	}
}

func isComplete(u Update) bool { return u.Complete }

func TestMissingCRDsBlockNothingAndAreTakenUpOnceInstalled(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		custom := []kube.Resource{kube.Vpcs, kube.Subnets, kube.NetworkACLs, kube.SecurityGroups}
		for _, r := range custom {
			s.refuse(r, http.StatusNotFound)
		}
		s.put(kube.Pods, pod("a", "n1", "10.0.0.2"))
		f := follow(t, s.URL)
		first := f.compare(f.until(isComplete), []string{"put Pod/shop/a"})
		for _, r := range custom {
			if !slices.ContainsFunc(first.Problems, func(p Problem) bool { return p.Warning && strings.Contains(p.Message, r.String()+" is not installed") }) {
				t.Errorf("no warning names %s: %v", r, first.Problems)
			}
		}
		if first.Revision == "" {
			t.Error("the update has no revision")
		}

		s.put(kube.SecurityGroups, &v1alpha1.SecurityGroup{ObjectMeta: metav1.ObjectMeta{Name: "g"}, Spec: v1alpha1.SecurityGroupSpec{Vpc: policy.DefaultVpc}})
		s.refuse(kube.SecurityGroups, 0)
		installed := f.compare(f.until(isComplete), []string{"put SecurityGroup/g"})
		if cleared := func(u Update) bool { return len(u.Problems) == len(custom)-1 }; !cleared(installed) {
			f.until(cleared)
		}
	})
}

func TestNotFoundFromAStartingServerIsNotAMissingCRD(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		s.starting.Store(true)
		s.refuse(kube.Subnets, http.StatusNotFound)
		s.put(kube.Subnets, &v1alpha1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: v1alpha1.SubnetSpec{Vpc: policy.DefaultVpc, CIDR: "10.0.0.0/24"}})
		f := follow(t, s.URL)
		expectProblem(t, f.expect(), "is unavailable", true)

		s.refuse(kube.Subnets, 0)
		f.expectRecovery("put Subnet/web")
	})
}

func TestObjectsOfARemovedCRDGoOnlyOnceItStaysAway(t *testing.T) {
	var last Update
	m := newMirror(1, func(u Update) { last = u })
	s := newAPIServer(t, false)
	source, err := NewCluster(&rest.Config{Host: s.URL}, "n1", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	f := &feed{cluster: source.(*cluster), kind: kind{name: policy.KindNetworkACL, resource: kube.NetworkACLs}, mirror: m, watched: true}
	acl := recordOf(&policy.NetworkACL{Name: "acl"})
	m.share(acl)
	m.replace(f.name, []entry{acl}, "1")

	// The time for which it was forbidden does not count.
	f.fail(t.Context(), apierrors.NewForbidden(corev1.Resource("networkacls"), "", nil))
	f.refusedSince = f.refusedSince.Add(-warmUp)
	notFound := apierrors.NewNotFound(corev1.Resource("networkacls"), "")
	f.fail(t.Context(), notFound)
	expectProblem(t, last, "the rules in force stay", true)

	// However long it takes to start, a server that is not ready lifts no policy.
	s.starting.Store(true)
	f.refusedSince = f.refusedSince.Add(-warmUp)
	f.fail(t.Context(), notFound)
	f.fail(t.Context(), notFound)
	expectProblem(t, last, "the rules in force stay", true)

	// This 404 may have been sent before the server was ready, and the next cannot.
	s.starting.Store(false)
	f.fail(t.Context(), notFound)
	expectProblem(t, last, "the rules in force stay", true)
	f.fail(t.Context(), notFound)
	expectProblem(t, last, "is not installed", true)
	if !last.Complete || !slices.Equal(last.Delete, []policy.Ref{acl.ref}) {
		t.Fatalf("got %+v, want the ACL deleted", last)
	}
}
