package source

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

const (
	denyIngress = `ingress: [{action: Deny, from: [{namespaces: {}}]}]`
	putGuard    = "put ClusterNetworkPolicy/guard"
)

func clusterPolicy(t *testing.T, version string, kind policy.Kind, name, spec string) *unstructured.Unstructured {
	return parse[unstructured.Unstructured](t, `{apiVersion: policy.networking.k8s.io/`+version+`, kind: `+string(kind)+
		`, metadata: {name: `+name+`}, spec: {subject: {namespaces: {}}, `+spec+`}}`)
}

func guard(t *testing.T, version, rules string) *unstructured.Unstructured {
	return clusterPolicy(t, version, policy.KindClusterNetworkPolicy, "guard", "tier: Admin, priority: 7, "+rules)
}

func TestFirstUpdateHoldsTheClusterPoliciesOfAnyServedVersion(t *testing.T) {
	for _, version := range []string{"v1beta1", "v1alpha2"} {
		t.Run(version, func(t *testing.T) {
			eachServer(t, func(t *testing.T, s *apiServer) {
				s.collections[kube.ClusterNetworkPolicies.Name].kind.Version = version
				s.put(kube.ClusterNetworkPolicies, guard(t, version, denyIngress))
				s.put(kube.AdminNetworkPolicies, clusterPolicy(t, "v1alpha1", policy.KindAdminNetworkPolicy, "old", "priority: 8, "+denyIngress))
				s.put(kube.BaselineAdminNetworkPolicies, clusterPolicy(t, "v1alpha1", policy.KindBaselineAdminNetworkPolicy, "default", denyIngress))
				first := follow(t, s.URL).next()
				if len(first.Put) != 3 || len(first.Problems) > 0 {
					t.Fatalf("got %+v, want three policies and no problem", first)
				}
				for _, object := range first.Put {
					if rules := object.(*policy.ClusterPolicy).Rules[policy.Ingress].List; len(rules) != 1 || rules[0].Action != policy.Deny {
						t.Errorf("%s has rules %+v", object.Ref(), rules)
					}
				}
			})
		})
	}
}

func TestMissingAddOnIsAwaitedInSilence(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		s.crds, s.crdWatches = make(chan struct{}), make(chan string, 10)
		s.refuse(kube.ClusterNetworkPolicies, http.StatusNotFound)
		f := follow(t, s.URL)
		if first := f.next(); !first.Complete || len(first.Problems) > 0 {
			t.Fatalf("got %+v, want a complete update with no problem", first)
		}
		if got := <-s.crdWatches; got != "metadata.name=clusternetworkpolicies.policy.networking.k8s.io" {
			t.Errorf("the agent watches the CRDs with %s", got)
		}
		s.mu.Lock()
		if got := s.collections[kube.ClusterNetworkPolicies.Name].requests; got > 4 {
			t.Errorf("%d requests came before the wait, want a watch and a list of each version", got)
		}
		s.mu.Unlock()

		s.put(kube.ClusterNetworkPolicies, guard(t, "v1beta1", denyIngress))
		s.refuse(kube.ClusterNetworkPolicies, 0)
		close(s.crds)
		f.expect(putGuard)
	})
}

func TestForbiddenAddOnBlocksNothingAndIsAnErrorOnlyIfInstalled(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		s.refuse(kube.ClusterNetworkPolicies, http.StatusForbidden)
		s.refuse(kube.AdminNetworkPolicies, http.StatusForbidden)
		s.collections[kube.AdminNetworkPolicies.Name].unserved = true
		expectProblem(t, follow(t, s.URL).until(isComplete), "may not list and watch clusternetworkpolicies", false)
	})
}

func TestStartingServerCannotHideAClusterPolicy(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusNotFound} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			eachServer(t, func(t *testing.T, s *apiServer) {
				s.starting.Store(true)
				s.put(kube.ClusterNetworkPolicies, guard(t, "v1beta1", denyIngress))
				s.refuse(kube.ClusterNetworkPolicies, status)
				f := follow(t, s.URL)
				expectProblem(t, f.expect(), "is unavailable", true)
				s.refuse(kube.ClusterNetworkPolicies, 0)
				f.compare(f.until(isComplete), []string{putGuard})
			})
		})
	}
}

func TestClusterPolicyStaysInForceOnceForbidden(t *testing.T) {
	var last Update
	m := newMirror(1, func(u Update) { last = u })
	f := &feed{kind: kind{name: policy.KindClusterNetworkPolicy, resource: kube.ClusterNetworkPolicies}, mirror: m, watched: true, forbidden: true}
	r := clusterPolicyReader(convert.ClusterNetworkPolicy)(guard(t, "v1beta1", denyIngress))
	m.share(r)
	m.replace(f.name, []entry{r}, "1")

	forbidden := apierrors.NewForbidden(corev1.Resource("clusternetworkpolicies"), "", nil)
	f.refused, f.serverWasReady = f.refusal(forbidden), true
	f.fail(t.Context(), forbidden)
	expectProblem(t, last, "may not list and watch", false)
	if len(last.Delete) > 0 || !f.barred {
		t.Errorf("deleted %v, and waits longer: %t", last.Delete, f.barred)
	}
}

func TestCRDOfAnUnknownVersionIsAnError(t *testing.T) {
	var last Update
	f := &feed{kind: kind{name: policy.KindClusterNetworkPolicy, resource: kube.ClusterNetworkPolicies}, mirror: newMirror(1, func(u Update) { last = u })}
	f.crdSince = time.Now()
	if f.goWithout(true, ""); len(last.Problems) > 0 {
		t.Fatalf("got %v for a CRD that is not established yet", last.Problems)
	}
	f.crdSince = f.crdSince.Add(-warmUp)
	f.goWithout(true, "")
	expectProblem(t, last, "does not serve v1beta1", false)
}

func TestUnreadableClusterPolicyFailsClosed(t *testing.T) {
	const egress = `, egress: [{action: Accept, to: [{namespaces: {}}]}]`
	for _, c := range []struct {
		rules, problem string
		warning        bool
		// denied holds the directions that are denied whole.
		denied string
	}{
		{`ingress: [{action: Accept, from: [{namespaces: {}}], ports: [{namedPort: a}]}]` + egress, "spec.ingress[0].ports: is not a field", false, "ingress"},
		{`ingress: [{action: Accept, from: [{pods: {podSelector: {}, accounts: [a]}}]}]`, "from[0].pods.accounts: is not a field", false, "ingress"},
		{`ingress: [{action: [Deny]}]`, "cannot be read", false, "ingress"},
		{`mode: Strict` + egress, "spec.mode: is not a field", false, "egress"},
		{`ingress: [{action: Pass, from: [{accounts: [a]}]}]`, "the rule denies all traffic", true, ""},
		{`ingress: [{action: Deny, from: [{namespaces: {matchExpressions: [{key: a, operator: Near}]}}]}]`, "the rule denies all traffic", false, ""},
		{`egress: [{action: Accept, to: [{domainNames: [example.com]}]}]`, "domainNames, which are not enforced", true, ""},
	} {
		r := clusterPolicyReader(convert.ClusterNetworkPolicy)(guard(t, "v1beta1", c.rules))
		expectProblem(t, Update{Problems: r.problems}, c.problem, c.warning)
		pod := &policy.Pod{Name: "shop/web"}
		model := policy.NewModel(r.object, pod, &policy.Namespace{Name: "shop"})
		for _, dir := range policy.Directions() {
			if got := denies(model, pod, dir); got != strings.Contains(c.denied, dir.String()) {
				t.Errorf("%s: all %s is denied: %t", c.rules, dir, got)
			}
		}
	}
}
