package reach_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// scene makes random objects, over so few labels that they often meet.
type scene struct{ *rand.Rand }

func (s scene) selector(key string) labels.Selector {
	parsed, _ := labels.Parse([]string{"", key + "=0", key + "=1", key + "!=0", key + " in (1,2)"}[s.IntN(5)])
	return parsed
}

func (s scene) clusterPolicy(name string) *policy.ClusterPolicy {
	p := &policy.ClusterPolicy{
		Kind: policy.KindClusterNetworkPolicy, Name: name, Tier: []policy.LayerKind{policy.LayerAdmin, policy.LayerBaseline}[s.IntN(2)],
		Priority: s.IntN(3), Audit: s.IntN(5) == 0, Subject: &policy.PodSelector{Namespaces: s.selector("team"), Pods: s.selector("app")},
	}
	for range 3 {
		rule := policy.Rule{Action: policy.Action(s.IntN(3))}
		rule.Peers = []policy.Peer{{Selector: &policy.PodSelector{Namespaces: s.selector("team"), Pods: s.selector("app"), Denies: rule.Action == policy.Deny}}}
		if s.IntN(4) == 0 {
			rule.Peers = []policy.Peer{{CIDR: netip.MustParsePrefix("10.0.0.4/30")}}
		}
		rules := &p.Rules[s.IntN(2)]
		rules.Stated, rules.List = true, append(rules.List, rule)
	}
	return p
}

// model has four namespaces, of which one is audited and one not known yet.
func (s scene) model() *policy.Model {
	m := policy.NewModel(s.clusterPolicy("a"), s.clusterPolicy("b"))
	for i := range 3 {
		name := fmt.Sprint("n", i)
		m.Put(&policy.Namespace{Name: name, Labels: labels.Set{"team": fmt.Sprint(i), v1alpha1.LabelAudit: fmt.Sprint(i == 2)}})
		isolating := &policy.NetworkPolicy{Namespace: name, Name: "p", Selector: s.selector("app")}
		isolating.Rules[s.IntN(2)] = policy.Rules{Stated: true, List: []policy.Rule{{Peers: []policy.Peer{{Selector: &policy.PodSelector{Namespace: name, Pods: s.selector("app")}}}}}}
		m.Put(isolating)
	}
	for i := range byte(10) {
		name := policy.NewPodName(fmt.Sprint("n", s.IntN(4)), fmt.Sprint("pod", i))
		m.Put(&policy.Pod{Name: name, Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, i + 1})}, Labels: labels.Set{"app": fmt.Sprint(s.IntN(3))}})
	}
	return m
}

// Matrix and Compare judge one Pod for its class and skip pairs, where Explain takes no short cut.
func TestMatrixAndCompareAgreeWithExplainUnderTiers(t *testing.T) {
	for seed := range uint64(60) {
		s := scene{rand.New(rand.NewPCG(seed, 0))}
		before := s.model()
		after := before.Clone()
		after.Put(s.clusterPolicy([]string{"a", "c"}[s.IntN(2)]))
		x, d := reach.NewMatrix(after, tcp(80)), reach.Compare(before, after)
		for i, from := range x.Pods {
			for j, to := range x.Pods {
				was, is := reach.ExplainPods(before, from, to, tcp(80), 0), reach.ExplainPods(after, from, to, tcp(80), 0)
				listed := func(p reach.Path) bool { return p.From == string(from.Name) && p.To == string(to.Name) }
				if x.Allowed(i, j) != is.Allowed || x.Tolerated(i, j) != is.Tolerated() {
					t.Fatalf("seed %d, %s to %s: the matrix differs from explain", seed, from.Name, to.Name)
				}
				if slices.ContainsFunc(d.Opened, listed) != (!was.Allowed && is.Allowed) || slices.ContainsFunc(d.Closed, listed) != (was.Allowed && !is.Allowed) {
					t.Fatalf("seed %d, %s to %s: allowed %t and then %t, but opened %v and closed %v", seed, from.Name, to.Name, was.Allowed, is.Allowed, d.Opened, d.Closed)
				}
			}
		}
	}
}
