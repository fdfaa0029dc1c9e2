package compile

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

type peer interface {
	policy.Object
	Identity() policy.Identity
}

// randomPeer returns a Pod, a machine or a remote Pod, of a few names.
func randomPeer(random *rand.Rand) peer {
	x := &policy.External{
		Namespace: fmt.Sprint("n", random.IntN(8)), Name: fmt.Sprint(random.IntN(2)),
		Labels: map[string]string{"app": fmt.Sprint(random.IntN(6)), fmt.Sprint("k", random.IntN(6)): ""},
		Ports:  []policy.NamedPort{{Name: fmt.Sprint("p", random.IntN(6)), Protocol: policy.TCP}},
	}
	switch random.IntN(3) {
	case 0:
		return &policy.Pod{Name: policy.NewPodName(x.Namespace, x.Name), Labels: x.Labels, Ports: x.Ports}
	case 1:
		x.Labels[v1alpha1.LabelCluster] = "east"
		x.Remote = &policy.Namespace{Name: x.Namespace, Labels: labels.Set{v1alpha1.LabelCluster: "east", policy.NamespaceNameLabel: x.Namespace}}
	}
	return x
}

func TestNewSelectorFindsThePeersThatAFullSearchWould(t *testing.T) {
	m, index, random := policy.NewModel(), NewLabelIndex(), rand.New(rand.NewPCG(1, 2))
	peers := map[policy.Ref]peer{}
	count := func(p peer, delta int) {
		if x, ok := p.(*policy.External); ok {
			index.CountExternal(x, delta)
		} else if p != nil {
			index.Count(p.Identity(), delta)
		}
	}
	parse := func(text string) labels.Selector {
		selector, err := labels.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		return selector
	}
	for range 200 {
		next := randomPeer(random)
		count(peers[next.Ref()], -1)
		count(next, +1)
		m.Put(next)
		peers[next.Ref()] = next

		expect := func(word string, set *Set, applies func(policy.Identity) bool) {
			v := NewClassifier()
			v.Add(set)
			found := slices.Collect(v.TakeAffected(m, index))
			for _, p := range peers {
				if slices.Contains(found, policy.Object(p)) != applies(p.Identity()) {
					t.Fatalf("%s: wrong about %+v", word, p)
				}
			}
		}
		for _, text := range []string{"", "app=1", "app in (1,2)", "app!=1", "app notin (1),k2", "k1", "!k1", "k1=", "app=9", "app=1," + v1alpha1.LabelCluster} {
			namespaces := []string{"", "", policy.NamespaceNameLabel + "=n1", v1alpha1.LabelCluster + "=east"}[random.IntN(4)]
			selector := &policy.PodSelector{Namespaces: parse(namespaces), Pods: parse(text)}
			expect(selector.String(), &Set{selectors: map[string]*policy.PodSelector{text: selector}}, func(p policy.Identity) bool { return m.Selects(selector, p) })
		}
		expect("port p1", &Set{byPortName: bitmaps[PortName]{{"p1", policy.TCP}: nil}}, func(p policy.Identity) bool { return p.Ports[0].Name == "p1" })
	}
	for _, p := range peers {
		count(p, -1)
	}
	if len(index.counts) > 0 {
		t.Errorf("an empty index holds %v", index.counts)
	}
}
