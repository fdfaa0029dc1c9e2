package source

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// sliceOf returns a slice of namespace shop in cluster east, with a Pod for each NAME=APP.
func sliceOf(name string, pods ...string) *v1alpha1.RemotePodSlice {
	slice := &v1alpha1.RemotePodSlice{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.RemotePodSliceSpec{Cluster: "east", Namespace: "shop"}}
	for _, pod := range pods {
		name, app, _ := strings.Cut(pod, "=")
		slice.Spec.Pods = append(slice.Spec.Pods, v1alpha1.RemotePod{
			Name: name, Addresses: []string{fmt.Sprint("10.9.0.", name[0])}, Labels: map[string]string{"app": app},
		})
	}
	return slice
}

func TestOneRemotePodsChangeIsOneEdit(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		s.put(kube.RemotePodSlices, sliceOf("s1", "a=web", "b=web"))
		f := follow(t, s.URL)
		put := f.expect("put RemotePod/east/shop/a", "put RemotePod/east/shop/b").Put
		if a, b := put[0].(*policy.External), put[1].(*policy.External); reflect.ValueOf(a.Labels).Pointer() != reflect.ValueOf(b.Labels).Pointer() {
			t.Error("equal label sets are not shared")
		}
		s.put(kube.RemotePodSlices, sliceOf("s1", "a=web", "b=db"))
		f.expect("put RemotePod/east/shop/b")

		// b moves to another slice, and is never without one.
		s.put(kube.RemotePodSlices, sliceOf("s2", "b=db", "c=db"))
		f.expect("put RemotePod/east/shop/c")
		s.change(kube.RemotePodSlices, watch.Deleted, sliceOf("s1"))
		f.expect("delete RemotePod/east/shop/a")

		// A second list finds b and c in yet another.
		s.refuse(kube.RemotePodSlices, http.StatusServiceUnavailable)
		expectProblem(t, f.expect(), "is unavailable", true)
		s.change(kube.RemotePodSlices, watch.Deleted, sliceOf("s2"))
		s.put(kube.RemotePodSlices, sliceOf("s3", "b=db", "c=db", "d=db"))
		s.refuse(kube.RemotePodSlices, 0)
		f.expectRecovery("put RemotePod/east/shop/d")
	})
}

func TestRemotePodsDoNotDependOnTheOrderOfTheSlicesChanges(t *testing.T) {
	pods := rapid.SliceOfN(rapid.StringMatching(`[a-d]=(web|db)`), 0, 4)
	// agent returns a feed of slices, and the labels that it has sent for each Pod.
	agent := func(t *rapid.T) (*feed, map[string]string) {
		apps := map[string]string{}
		m := newMirror(1, func(u Update) {
			for _, ref := range u.Delete {
				delete(apps, ref.Name)
			}
			for _, object := range u.Put {
				pod := object.(*policy.External)
				if apps[pod.Name] == pod.Labels["app"] {
					t.Fatalf("%s was sent again unchanged", pod)
				}
				apps[pod.Name] = pod.Labels["app"]
			}
		})
		return &feed{kind: newKind(policy.KindRemotePodSlice, kube.RemotePodSlices, readPodSlice), mirror: m}, apps
	}
	rapid.Check(t, func(t *rapid.T) {
		running, got := agent(t)
		running.mirror.replace(running.name, nil, "1")
		stored := map[string]*v1alpha1.RemotePodSlice{}
		for range 8 {
			slice, apply := sliceOf(rapid.StringMatching(`s[123]`).Draw(t, "slice"), pods.Draw(t, "pods")...), running.Update
			if stored[slice.Name] = slice; len(slice.Spec.Pods) == 0 {
				apply = running.Delete
				delete(stored, slice.Name)
			}
			var all []any
			for _, slice := range stored {
				all = append(all, slice.DeepCopy())
			}
			fresh, want := agent(t)
			if err, listErr := apply(slice.DeepCopy()), fresh.Replace(all, "1"); err != nil || listErr != nil {
				t.Fatal(err, listErr)
			}
			if !maps.Equal(got, want) || len(running.mirror.remote.copies) != len(want) {
				t.Fatalf("a running agent has %v and keeps %d, a new one has %v", got, len(running.mirror.remote.copies), want)
			}
		}
	})
}

func TestFaultyPeersAreKeptAsFarAsTheyCanBeRead(t *testing.T) {
	s := newAPIServer(t, true)
	s.put(kube.ExternalWorkloads, parse[v1alpha1.ExternalWorkload](t, `{metadata: {namespace: shop, name: vm}, spec: {addresses: [127.0.0.1, 192.0.2.7]}}`))
	f := follow(t, s.URL)
	u := f.expect("put ExternalWorkload/shop/vm")
	if expectProblem(t, u, "spec.addresses[0]", true); fmt.Sprint(u.Put[0].(*policy.External).Addresses) != "[192.0.2.7]" {
		t.Errorf("got %+v", u.Put[0])
	}

	slice := sliceOf("s1", "a=web")
	s.put(kube.RemotePodSlices, slice)
	f.expect("put RemotePod/east/shop/a")
	slice.Spec.Cluster = ""
	s.put(kube.RemotePodSlices, slice)
	if p := f.expect("delete RemotePod/east/shop/a").Problems[0]; p.Warning || p.Where != "RemotePodSlice/s1" || !strings.Contains(p.Message, "spec.cluster") {
		t.Errorf("got %+v", p)
	}
}

func TestFaultyStatementAdmitsNothingAndClosesOnlyIfItsPolicyIsolates(t *testing.T) {
	const sound = `{effect: allow, subjects: [appid=1], resources: [app=cache], actions: [tcp/6379]}`
	for _, c := range []struct {
		isolate            bool
		statement, problem string
		closed             bool
	}{
		{true, `subjects: ["10.0.0/8", appid=1], resources: [app=db]`, "spec.statements[1].subjects[0]", true},
		{true, `subjects: [appid=1], resources: ["app in (", app=db]`, "this resource closes no Pod", true},
		{false, `subjects: ["10.0.0/8", appid=1], resources: [app=db]`, "the statement admits nothing", false},
	} {
		r := readAccessPolicy(parse[v1alpha1.AccessControlPolicy](t,
			fmt.Sprintf(`{metadata: {name: p}, spec: {isolate: %t, statements: [%s, {effect: allow, actions: [tcp/6379], %s}]}}`, c.isolate, sound, c.statement)))
		expectProblem(t, Update{Problems: r.problems}, c.problem, false)
		model := policy.NewModel(r.object)
		judge := func(app string) (rules int, closed bool) {
			for _, layer := range model.Layers(&policy.Pod{Name: "shop/a", Labels: map[string]string{"app": app}}, policy.Ingress) {
				closed = closed || !layer.Defers
				for _, list := range layer.Lists {
					rules += len(list.Rules)
				}
			}
			return rules, closed
		}
		if rules, closed := judge("db"); rules > 0 || closed != c.closed {
			t.Errorf("%s: its resource has %d rules, and closed is %t", c.statement, rules, closed)
		}
		if rules, _ := judge("cache"); rules != 1 {
			t.Errorf("%s: the sound statement has %d rules", c.statement, rules)
		}
	}
}
