package remote

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// contentOf mirrors namespace shop, and not namespace other.
func contentOf(pods ...*corev1.Pod) content {
	namespaces, digests := map[types.NamespacedName]labelSet{}, map[types.NamespacedName]pod{}
	for _, ns := range []*corev1.Namespace{namespaceOf("shop", "red"), namespaceOf("other", "blue")} {
		put(namespaces, ns, digestNamespace(ns))
	}
	for _, p := range pods {
		put(digests, p, digestPod(p))
	}
	return choose(labels.SelectorFromSet(labels.Set{"team": "red"}), namespaces, digests)
}

func TestWhichPodsAreMirrored(t *testing.T) {
	older := podAt(1, "web")
	older.CreationTimestamp = metav1.Unix(1, 0)
	for name, c := range map[string]struct {
		edit func(newer *corev1.Pod)
		want string
	}{
		"both":         {func(*corev1.Pod) {}, "p1 p2"},
		"host network": {func(p *corev1.Pod) { p.Spec.HostNetwork = true }, "p1"},
		"finished":     {func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }, "p1"},
		"overlay": {func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: v1alpha1.ConditionAddress, Status: corev1.ConditionTrue}}
		}, "p1"},
		"only asks for an address": {func(p *corev1.Pod) {
			p.Status.PodIP, p.Annotations = "", map[string]string{v1alpha1.AnnotationAddress: "10.9.9.9"}
		}, "p1"},
		"not selected":         {func(p *corev1.Pod) { p.Namespace = "other" }, "p1"},
		"too large":            {func(p *corev1.Pod) { p.Labels["app"] = strings.Repeat("x", maxPodBytes) }, "p1 without shop/p2"},
		"takes the address":    {func(p *corev1.Pod) { p.Status = older.Status }, "p2"},
		"takes it, unselected": {func(p *corev1.Pod) { p.Status, p.Namespace = older.Status, "other" }, ""},
		"has given it up":      {func(p *corev1.Pod) { p.Status, p.DeletionTimestamp = older.Status, &p.CreationTimestamp }, "p1"},
	} {
		newer := podAt(2, "web")
		newer.CreationTimestamp = metav1.Unix(2, 0)
		c.edit(newer)
		content := contentOf(older, newer)
		var got []string
		for key := range content.pods {
			got = append(got, key.Name)
		}
		slices.Sort(got)
		for _, name := range content.oversized {
			got = append(got, "without", name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPlanMovesNoPodAndWritesOnlyWhatChanged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cluster, pods, have := clusterNamed("east"), map[int]*corev1.Pod{}, map[string]*slice{}
		planned := func() []*slice {
			return plan(cluster, slices.Collect(maps.Values(have)), contentOf(slices.Collect(maps.Values(pods))...))
		}
		homes := map[string]string{}
		for range 3 {
			first, count := rapid.IntRange(1, 200).Draw(t, "first"), rapid.IntRange(1, 150).Draw(t, "count")
			app := rapid.SampledFrom([]string{"web", "db", ""}).Draw(t, "app, or none to delete")
			for i := first; i < first+count; i++ {
				if pods[i] = podAt(i, app); app == "" {
					delete(pods, i)
				}
			}
			for _, s := range planned() {
				if old := have[s.name]; old != nil && slices.Equal(old.pods, s.pods) || len(s.pods) > v1alpha1.MaxSlicePods {
					t.Fatalf("slice %s is written unchanged, or with too many Pods: %d", s.name, len(s.pods))
				}
				if have[s.name] = digestSlice(s.object()); len(s.pods) == 0 {
					delete(have, s.name)
				}
			}
			now := map[string]string{}
			for _, s := range have {
				for _, m := range s.pods {
					number, _ := strconv.Atoi(m.name[1:])
					if home, was := homes[m.name]; was && home != s.name || now[m.name] != "" || pods[number] == nil || m.entry != digestPod(pods[number]).entry {
						t.Fatalf("%s in %s has moved from %q, is there twice, or is out of date", m.name, s.name, home)
					}
					now[m.name] = s.name
				}
			}
			if homes = now; len(now) != len(pods) || len(planned()) > 0 {
				t.Fatalf("%d of %d Pods are mirrored, and %d writes are left", len(now), len(pods), len(planned()))
			}
		}
	})
}

// BenchmarkRound plans the change of one Pod among 170,000.
func BenchmarkRound(b *testing.B) {
	var pods []*corev1.Pod
	for i := range 170_000 {
		pods = append(pods, podAt(i+1, "web"))
	}
	cluster, digests := clusterNamed("east"), contentOf(pods...).pods
	namespaces := map[types.NamespacedName]labelSet{{Name: "shop"}: encodeLabels(nil)}
	round := func(have []*slice) []*slice {
		return plan(cluster, have, choose(labels.Everything(), namespaces, maps.Clone(digests)))
	}
	have, changed := round(nil), podAt(1, "db")
	put(digests, changed, digestPod(changed))
	for b.Loop() {
		if writes := round(have); len(writes) != 1 {
			b.Fatalf("%d writes, want 1", len(writes))
		}
	}
}
