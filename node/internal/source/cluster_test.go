package source

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// eachServer runs a test against a server that streams lists and one that pages them.
func eachServer(t *testing.T, test func(*testing.T, *apiServer)) {
	t.Parallel()
	for name, streams := range map[string]bool{"stream": true, "pages": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newAPIServer(t, streams))
		})
	}
}

func expectProblem(t *testing.T, u Update, text string, warning bool) {
	t.Helper()
	if len(u.Problems) != 1 || !strings.Contains(u.Problems[0].Message, text) || u.Problems[0].Warning != warning {
		t.Fatalf("got problems %+v, want one with %q (warning: %t)", u.Problems, text, warning)
	}
}

func TestNothingIsSentUntilEveryKindIsListed(t *testing.T) {
	for status, want := range map[int]string{
		http.StatusForbidden:    "may not list and watch subnets.juneau.loutres.me",
		http.StatusUnauthorized: "refuses the agent's credentials",
	} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			eachServer(t, func(t *testing.T, s *apiServer) {
				s.put(kube.Pods, pod("a", "n1", "10.0.0.2"))
				s.refuse(kube.Subnets, status)
				f := follow(t, s.URL)
				expectProblem(t, f.expect(), want, false)

				s.refuse(kube.Subnets, 0)
				f.expectRecovery("put Pod/shop/a")
			})
		})
	}
}

func TestOnlyChangesAreSent(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		a := pod("a", "n2", "10.0.0.2")
		s.put(kube.Pods, a)
		f := follow(t, s.URL)
		first := f.expect("put Pod/shop/a")

		a.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		s.put(kube.Pods, a)
		s.put(kube.Pods, pod("waiting", "n2", ""))
		a.UID = "2"
		s.put(kube.Pods, a)
		if u := f.expect("put Pod/shop/a"); u.Put[0].(*policy.Pod).UID != "2" || u.Revision == first.Revision {
			t.Fatalf("got %+v at revision %s, want the recreated Pod at a new one", u.Put[0], u.Revision)
		}
		a.Status.Phase = corev1.PodSucceeded
		s.put(kube.Pods, a)
		f.expect("delete Pod/shop/a")
	})
}

func TestOutageWarnsAndWhatWasMissedFollows(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		gone, recreated := pod("gone", "n1", "10.0.0.2"), pod("recreated", "n1", "10.0.0.3")
		for _, p := range []*corev1.Pod{gone, recreated, pod("same", "n1", "10.0.0.4")} {
			s.put(kube.Pods, p)
		}
		f := follow(t, s.URL)
		f.next()

		s.refuse(kube.Pods, http.StatusServiceUnavailable)
		expectProblem(t, f.expect(), "is unavailable", true)
		s.change(kube.Pods, watch.Deleted, gone)
		recreated.UID = "2"
		s.put(kube.Pods, recreated)
		s.refuse(kube.Pods, 0)
		f.expectRecovery("put Pod/shop/recreated", "delete Pod/shop/gone")
	})
}

func TestRefusalOfWhatWorkedIsAnErrorOnlyIfItLasts(t *testing.T) {
	var last Update
	f := &feed{cluster: &cluster{}, kind: kind{name: policy.KindPod, resource: kube.Pods}, mirror: newMirror(1, func(u Update) { last = u }), watched: true}
	forbidden := apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no role"))
	f.fail(t.Context(), forbidden)
	expectProblem(t, last, "pods is forbidden", true)

	f.refusedSince = f.refusedSince.Add(-warmUp)
	f.fail(t.Context(), forbidden)
	expectProblem(t, last, "may not list and watch pods", false)
}

func TestAbsentServerGivesOneWarning(t *testing.T) {
	s := newAPIServer(t, true)
	s.Close()
	expectProblem(t, follow(t, s.URL).expect(), "connection refused", true)
}

func TestLongListSharesLabelsAndPutsNewestLast(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		const count = pageSize + 2
		pods := s.collections[kube.Pods.Name]
		pods.generated, pods.generate = count, func(i int) runtime.Object {
			p := pod(fmt.Sprint("p", i), "n2", "10.0.0.2")
			p.CreationTimestamp = metav1.Unix(int64(count-i), 0)
			return p
		}
		put := follow(t, s.URL).next().Put
		if len(put) != count || put[count-1].Ref().Name != "p0" {
			t.Fatalf("got %d Pods ending in %s, want %d ending in p0", len(put), put[len(put)-1].Ref(), count)
		}
		if a, b := put[0].(*policy.Pod), put[count-1].(*policy.Pod); reflect.ValueOf(a.Labels).Pointer() != reflect.ValueOf(b.Labels).Pointer() {
			t.Error("equal label sets are not shared")
		}
	})
}

func TestStrayWarningFollowsTheSubnet(t *testing.T) {
	s := newAPIServer(t, true)
	stray := pod("a", "n1", "10.0.0.2")
	stray.Annotations = map[string]string{v1alpha1.AnnotationSubnet: "web"}
	s.put(kube.Pods, stray)
	f := follow(t, s.URL)
	expectProblem(t, f.expect("put Pod/shop/a"), "Subnet web, which does not exist", true)

	subnet := &v1alpha1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: v1alpha1.SubnetSpec{Vpc: "blue", CIDR: "10.0.0.0/24"}}
	s.put(kube.Subnets, subnet)
	expectProblem(t, f.expect("put Subnet/web"), "until it is recreated", true)

	subnet.Spec.Vpc = policy.DefaultVpc
	s.put(kube.Subnets, subnet)
	if u := f.expect("put Subnet/web"); len(u.Problems) > 0 {
		t.Fatalf("got %v for a Subnet of Vpc default", u.Problems)
	}
}

func TestPoolForgetsDeletedPods(t *testing.T) {
	m := newMirror(1, func(Update) {})
	m.replace(policy.KindPod, nil, "1")
	for i := range 3 * minPool {
		r := recordOf(&policy.Pod{Name: "shop/job", Labels: map[string]string{"run": fmt.Sprint(i)}})
		m.share(r)
		m.change(r, "", "2")
	}
	if size := m.pool.size(); size > 2*minPool {
		t.Fatalf("the pool has %d entries for one Pod", size)
	}
}

func TestProblemsAreBoundedAndErrorsComeFirst(t *testing.T) {
	var last Update
	m := newMirror(1, func(u Update) { last = u })
	records := make([]entry, maxProblems+5)
	for i := range records {
		r := &record{ref: policy.Ref{Kind: policy.KindVpc, Name: fmt.Sprintf("v%03d", i)}}
		r.problems = []Problem{{Message: "m", Warning: i < len(records)-1}}
		records[i] = r
	}
	m.replace(policy.KindVpc, records, "1")
	if p := last.Problems; len(p) != maxProblems+1 || p[0].Warning || p[maxProblems].Message != "problems not shown: 5" {
		t.Fatalf("got %+v", p)
	}
	if m.replace(policy.KindVpc, nil, "2"); len(last.Problems) > 0 {
		t.Fatalf("%d problems outlasted their objects", len(last.Problems))
	}
}
