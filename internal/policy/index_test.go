package policy

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestIndexesFindWhatAScanFinds(t *testing.T) {
	random, m := rand.New(rand.NewPCG(1, 2)), NewModel()
	digit := func() string { return fmt.Sprint(random.IntN(3)) }
	selector := func() labels.Selector {
		forms := []string{"", "a=0", "b==1", "a=1,b=2", "a in (0,2)", "a in (1,2),b in (0,1)", "a!=1", "!c", "c", "b=0,a notin (1)", "a=9", NamespaceNameLabel + "=n2"}
		s, err := labels.Parse(forms[random.IntN(len(forms))])
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	m.Put(&Namespace{Name: "n0", Labels: labels.Set{"a": "0"}})
	m.Put(&Namespace{Name: "n1", Labels: labels.Set{"a": "1", "b": "2"}})
	for i := range 40 {
		m.Put(&Pod{Name: NewPodName("n"+digit(), fmt.Sprint(i)), Labels: labels.Set{"a": digit(), []string{"b", "c"}[i%2]: digit()}})
	}
	index := newPodIndex(m)
	for i := range 300 {
		p := &NetworkPolicy{Namespace: "n" + digit(), Name: digit() + digit(), Selector: selector()}
		if m.Put(p); i%4 == 0 {
			m.Delete(p.Ref())
		}
		for _, pod := range m.Pods {
			var want []*NetworkPolicy
			for _, p := range m.Policies[pod.Name.Namespace()] {
				if p.Selects(pod) {
					want = append(want, p)
				}
			}
			slices.SortFunc(want, func(a, b *NetworkPolicy) int { return cmp.Compare(a.Name, b.Name) })
			if got := m.PoliciesOf(pod); !slices.Equal(got, want) {
				t.Fatalf("%s has the policies %v, want %v", pod.Name, got, want)
			}
		}

		s := &PodSelector{Namespace: p.Namespace, Pods: selector(), Denies: i%2 == 0}
		if i%3 > 0 {
			s.Namespaces = selector()
		}
		got := slices.SortedFunc(index.selected(s), func(a, b *Pod) int { return cmp.Compare(a.Name, b.Name) })
		if want := slices.DeleteFunc(m.SortedPods(), func(pod *Pod) bool { return !m.Selects(s, pod.Identity()) }); !slices.Equal(got, want) {
			t.Fatalf("%s matches %d Pods, want %d", s.Key(), len(got), len(want))
		}
	}
	for _, o := range m.PolicyObjects() {
		m.Delete(o.Ref())
	}
	if len(m.policiesAt) > 0 {
		t.Errorf("deleted policies are still filed under %v", m.policiesAt)
	}
}
