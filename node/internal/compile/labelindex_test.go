package compile

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestNewSelectorFindsThePodsThatAFullSearchWould(t *testing.T) {
	m, index, random := policy.NewModel(), NewLabelIndex(), rand.New(rand.NewPCG(1, 2))
	for range 500 {
		pod := &policy.Pod{
			Name:   policy.NewPodName(fmt.Sprint("n", random.IntN(8)), fmt.Sprint(random.IntN(2))),
			Labels: map[string]string{"app": fmt.Sprint(random.IntN(6)), fmt.Sprint("k", random.IntN(6)): ""},
			Ports:  []policy.NamedPort{{Name: fmt.Sprint("p", random.IntN(6)), Protocol: policy.TCP}},
		}
		if old := m.Pods[pod.Name]; old != nil {
			index.Count(old.Identity(), -1)
		}
		index.Count(pod.Identity(), +1)
		m.Put(pod)

		expect := func(word string, v *Classifier, applies func(*policy.Pod) bool) {
			found := v.TakeAffected(m, index)
			for _, pod := range m.Pods {
				if slices.Contains(found, pod) != applies(pod) {
					t.Fatalf("%s: wrong about %+v", word, pod)
				}
			}
		}
		for _, text := range []string{"", "app=1", "app in (1,2)", "app!=1", "app notin (1),k2", "k1", "!k1", "k1=", "app=9"} {
			pods, err := labels.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			v, selector := NewClassifier(), &policy.PodSelector{Namespaces: labels.Everything(), Pods: pods}
			v.Add(&Set{selectors: map[string]*policy.PodSelector{text: selector}})
			expect(text, v, func(pod *policy.Pod) bool { return m.Selects(selector, pod.Identity()) })
		}
		v := NewClassifier()
		v.Add(&Set{byPortName: bitmaps[PortName]{{"p1", policy.TCP}: nil}})
		expect("port p1", v, func(pod *policy.Pod) bool { return pod.Ports[0].Name == "p1" })
	}
	for _, pod := range m.Pods {
		index.Count(pod.Identity(), -1)
	}
	if len(index.counts) > 0 {
		t.Errorf("an empty index holds %v", index.counts)
	}
}
